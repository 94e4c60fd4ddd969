"""Finds the action or workflow that a `ctx` call names, or says what to write instead."""

from typing import TypeVar

from sagastream.processors.callables import name_of
from sagastream.processors.catalog import REGISTERED, Action, Workflow
from sagastream.processors.runs.invocation import Blocked, Invocation
from sagastream.schemas.errors import Failure, UsageError

D = TypeVar("D", Action, Workflow)

_HOW_TO_CALL = {Action: "ctx.action", Workflow: "ctx.child"}


def definition_of(invocation: Invocation, function: object, kind: type[D]) -> D:
    found = invocation.run.catalog.by_function.get(function)
    if type(found) is kind:
        return found
    name = name_of(function) if callable(function) else getattr(function, "__name__", None) or f"{function!r:.100}"
    if found is not None:
        raise UsageError(f"{name} is an {found.decorator}: write {_HOW_TO_CALL[type(found)]}({name}, ...)")
    if REGISTERED.get(function):
        message = f"after step {invocation.position - 1} the workflow uses {name}, which this app doesn't have"
        invocation.stop(Blocked(Failure("NotDeployed", message, step=name)))
    call = f"{_HOW_TO_CALL[kind]}(function, *arguments)"
    raise UsageError(f"{name} isn't registered: decorate it with {kind.decorator}, and write {call}")
