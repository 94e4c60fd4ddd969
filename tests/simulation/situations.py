"""Names the situations that a schedule has reached, to show that the generator does reach them."""

from sagastream.processors.runs.steps import ChildRecord


def of_run(run):
    head = run.head
    yield f"a run ended {head.closing}"
    yield from _those(
        ("a run continued as new", head.first),
        ("a step was carried over", head.carried),
        ("steps spilled", len(head.steps) < head.count and not head.first),
        ("a run was plainly cancelled", run.plainly_cancelled),
        ("a run kept unresolved steps", head.unresolved),
    )
    for attempt in run.attempts.values():
        if attempt.node is not None:
            yield from _of_attempt(attempt)
        elif type(attempt.step) is ChildRecord:
            yield "a child's id was taken"


def _of_attempt(attempt):
    late, child, step = attempt.succeeded and not attempt.in_time, attempt.child, attempt.step
    undos = attempt.undos.values()
    return _those(
        ("a late success was undone", late and attempt.undone),
        ("a late success was undone after its run ended", late and attempt.undone and attempt.succeeded_after_end),
        ("a late intent was undone", late and attempt.undone and attempt.node.kind == "intent"),
        ("a success outran a blind undo", attempt.succeeded and "blind" in attempt.undo_manners),
        ("a blind undo was followed by a real one", len(attempt.undo_manners) > 1),
        ("a blind undo ran again after settling", len({task.key for task in undos if task.blank}) > 1),
        (
            "an undo ran again under its key",
            len(undos) > len({task.key for task in undos}) and not attempt.undo_failures,
        ),
        ("an undone step was listed for an execution", attempt.listed and attempt.in_time and attempt.was_undone),
        ("an exception left an outcome unknown", attempt.listed and attempt.reported == {"failed"}),
        ("a retry kept its key", attempt.heir),
        ("an awaited child completed, and stayed listed", attempt.listed and late and child and not attempt.node.undo),
        ("a parent resolved its child's steps", child and step is not None and step.resolution_below),
        ("an undo failed", attempt.undo_failures),
        ("a failed undo was resumed", attempt.undo_failures and attempt.undo == "completed"),
        ("a halted rollback left a step applied", attempt.listed and attempt.in_time and not (attempt.undo or child)),
        ("an outcome stayed unknown", attempt.listed and attempt.silent),
        ("a step was resolved", attempt.resolution),
        ("a step was retried on a signal", step is not None and step.of),
        ("a block undid a member", attempt.block == "raised" and attempt.undone),
        ("a closed child undid itself", attempt.closed and child and child.head.rolled_back),
        ("a child outran its close and was undone", attempt.closed and attempt.undone),
        ("an abandoned child was undone", attempt.abandoned and attempt.undone),
        ("a parent listed its child", attempt.listed and child and child.head.unresolved),
        ("a step ran out of deliveries", step is not None and step.error and step.error.type == "DeliveriesExhausted"),
    )


def _those(*situations):
    return [name for name, happened in situations if happened]
