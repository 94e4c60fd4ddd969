"""Recorded values: computed on the first pass, and read back on every replay."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Any

from sagastream.processors.runs.invocation import Blocked, Invocation
from sagastream.processors.runs.retries import exception_for
from sagastream.processors.runs.steps import COMPLETED, FAILED, ValueRecord
from sagastream.schemas.errors import Failure, UsageError
from sagastream.schemas.limits import check_payload
from sagastream.schemas.payloads import Codec, codec

_JSON_TYPES = (type(None), bool, int, str, list, dict)
_UNANNOTATED = codec(Any)


def recorded_value(invocation: Invocation, name: str, compute: Callable[[], object]) -> Any:
    """The value has the type that `compute` is annotated with, else the one that it had the first time."""
    annotation = typing.get_type_hints(compute).get("return") if inspect.isroutine(compute) else None
    step = invocation.recorded(ValueRecord, name) or _record(invocation, name, compute, annotation)
    if step.state == FAILED:
        raise exception_for(step)
    if annotation is None and step.class_name is not None:
        annotation = _class_named(step.class_name)
        if annotation is None:
            message = f"the value recorded at step {step.number} is a {step.class_name}, which this code doesn't have"
            invocation.stop(Blocked(Failure("UndecodableValue", message, step=name)))
    return invocation.decode(step, _codec(annotation))


def _record(invocation: Invocation, name: str, compute: Callable[[], object], annotation: Any) -> ValueRecord:
    run = invocation.run
    class_name = None
    invocation.busy = True
    try:
        value = compute()
        if annotation is None and type(value) not in _JSON_TYPES:
            annotation = type(value)
            class_name = f"{annotation.__module__}:{annotation.__qualname__}"
            if inspect.iscoroutine(value):
                value.close()
                raise UsageError("a side effect is a plain function: for async work write `await ctx.action(...)`")
            if _class_named(class_name) is not annotation:
                raise UsageError(f"a replay couldn't find {class_name}: annotate the side effect's return type")
        result: bytes | Failure = check_payload(run.tx.settings, "the value", _codec(annotation).encode(value))
    except Exception as error:  # recorded too, so that a replay takes the same branch
        result = Failure.of(error)
    finally:
        invocation.busy = False
    step = invocation.record(ValueRecord, name)
    if isinstance(result, Failure):
        run.end(step, FAILED, result)
    else:
        step.class_name = class_name
        run.keep_result(step, result)
        run.end(step, COMPLETED)
    invocation.check_bytes()
    return step


def _codec(annotation: Any) -> Codec:
    return _UNANNOTATED if annotation is None else codec(annotation)


def _class_named(name: str) -> type | None:
    """Looks only in modules that are already imported, so that stored text never causes code to run."""
    module, _, path = name.partition(":")
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None
