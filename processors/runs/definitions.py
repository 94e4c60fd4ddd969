"""Finds the action or workflow that a `ctx` call names, or says what to write instead."""

from typing import TypeVar

from sagastream.processors.catalog import REGISTERED, Action, Workflow
from sagastream.processors.runs.execution import Blocked, Execution
from sagastream.schemas.errors import Failure, UsageError

D = TypeVar("D", Action, Workflow)

_HOW_TO_CALL = {Action: ("@app.action", "ctx.action"), Workflow: ("@app.workflow", "ctx.child")}


def definition_of(execution: Execution, function: object, kind: type[D]) -> D:
    found = execution.run.catalog.by_function.get(function)
    if type(found) is kind:
        return found
    name = getattr(function, "__name__", None) or repr(function)
    decorator, call = _HOW_TO_CALL[kind]
    if found is not None:
        decorator, call = _HOW_TO_CALL[type(found)]
        raise UsageError(f"{name} is an {decorator}: write {call}({name}, ...)")
    if getattr(function, "__wrapped__", None) in REGISTERED:
        raise UsageError(f"{name} was wrapped after it was registered: put {decorator} above its other decorators")
    if function in REGISTERED:
        message = f"after step {execution.position - 1} the workflow uses {name}, which this app doesn't have"
        execution.stop(Blocked(Failure("NotDeployed", message, step=name)))
    raise UsageError(f"{name} isn't registered: decorate it with {decorator}, and write {call}(function, *arguments)")
