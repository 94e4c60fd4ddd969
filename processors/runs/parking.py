"""The signal waits of parked steps, in one queue for each name. The queues form a ring, oldest first."""

from collections.abc import Iterable, Iterator

from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import SignalRecord
from sagastream.state.store import Stored


class _Queue(Stored, kw_only=True):
    first: int  # always open; one that ends further back stays linked until it comes to the front
    last: int
    previous: str  # its neighbours in the ring
    next: str


def park(run: Run, wait: SignalRecord) -> None:
    name = wait.name
    if (queue := run.tx.get(_key(run, name), _Queue)) is not None:
        last = run.step(queue.last, SignalRecord)
        last.behind = queue.last = wait.number
        run.tx.put(_key(run, name), queue)
        return
    run.tx.put(_key(run, name), _Queue(first=wait.number, last=wait.number, previous=name, next=name))
    if (oldest := run.head.parked) is None:
        run.head.parked = name
    else:
        _join(run, _queue(run, oldest).previous, name)
        _join(run, name, oldest)
    run.republish = True


def unpark(run: Run, wait: SignalRecord, state: str) -> None:
    run.end(wait, state)
    name = wait.name
    queue = _queue(run, name)
    while queue.first and (first := run.step(queue.first, SignalRecord)).ended:
        queue.first = first.behind
    if queue.first:
        run.tx.put(_key(run, name), queue)
        return
    _join(run, queue.previous, queue.next)
    run.tx.delete(_key(run, name))
    if run.head.parked == name:
        run.head.parked = None if queue.next == name else queue.next
    run.republish = True


def front(run: Run, name: str) -> SignalRecord | None:
    queue = run.tx.get(_key(run, name), _Queue)
    return None if queue is None else run.step(queue.first, SignalRecord)


def ask_about(run: Run, signal_names: Iterable[str]) -> None:
    """Has `retry_on_signal` look at these names. It is noted in the head, since the run's code may be blocked."""
    if waits := tuple(wait.number for name in signal_names if (wait := front(run, name))):
        run.head.asking += waits
        run.can_resume = True


def names(run: Run) -> Iterator[str]:
    name = oldest = run.head.parked
    while name is not None:
        yield name
        following = _queue(run, name).next
        name = None if following == oldest else following


def clear(run: Run) -> None:
    """Deletes the queues. Ending their waits is up to the caller."""
    for name in list(names(run)):
        run.tx.delete(_key(run, name))
    run.head.parked = None


def _join(run: Run, earlier: str, later: str) -> None:
    before, after = _queue(run, earlier), _queue(run, later)
    before.next, after.previous = later, earlier
    run.tx.put(_key(run, earlier), before)
    run.tx.put(_key(run, later), after)


def _queue(run: Run, name: str) -> _Queue:
    queue = run.tx.get(_key(run, name), _Queue)
    assert queue is not None
    return queue


def _key(run: Run, name: str) -> str:
    return f"gp:{name}\0{run.id}"
