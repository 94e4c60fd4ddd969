"""The arguments that an undo is called with: those stored with its step, and that step's result."""

from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import ChildRecord, Undoable
from sagastream.processors.tx import to_json
from sagastream.schemas.intents import stored_as_input
from sagastream.schemas.values.notes import ordinary


def of(run: Run, step: Undoable, *, blind: bool) -> tuple[bytes, list[str] | None]:
    """As JSON, and the parameters that get None for want of a result."""
    undo, args = step.undo, run.undo_args_of(step)
    assert undo is not None
    if blind:
        return args, list(undo.result_as)
    if undo.result_as:
        members = [to_json(name) + b":" + _result_for(run, step, undo.action, name) for name in undo.result_as]
        args = b"{%b}" % b",".join(members + [args[1:-1]] * (args != b"{}"))
    return args, None


def _result_for(run: Run, step: Undoable, undo: str, name: str) -> bytes:
    """A decimal is stored as text, which a numeric input refuses. Only the step's return type tells it from text."""
    catalog, result = run.catalog, run.result_of(step)
    if (intent := catalog.entities.actions.get(undo)) is None:
        return result
    if intent.inputs.takes(name, plain := ordinary(result)):
        return plain
    is_child = isinstance(step, ChildRecord)
    sources = catalog.workflows.get(step.name, {}).values() if is_child else [catalog.actions.get(step.name)]
    forms = {stored_as_input(result, source.signature.result) for source in sources if source is not None}
    return forms.pop() if len(forms) == 1 else plain
