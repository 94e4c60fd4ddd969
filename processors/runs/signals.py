"""A run's unread signals, in one queue for each name, and the ids of the requests that it has seen."""

from collections.abc import Iterable, Iterator

from sagastream.processors.runs import parking
from sagastream.processors.runs.run import Run
from sagastream.schemas.errors import Failure, InvalidInput, RunClosed
from sagastream.schemas.limits import check_name, check_payload
from sagastream.schemas.messages import Signal
from sagastream.schemas.payloads import ANY
from sagastream.state.store import Stored
from sagastream.topics.log import Record


class Unread(Stored, kw_only=True):
    number: int
    name: str
    payload: bytes
    id: str | None
    received: int
    tick: int
    # For a dead letter, should the payload turn out not to fit the type that the workflow asks for.
    source: tuple[str, int, int, bytes | None, bytes | None]
    next: int = 0  # the following signal of this name


class _Queue(Stored):
    first: int = 0
    last: int = 0


class _Seen(Stored):
    previous: str | None = None
    counts: bool = True


def accept(run: Run, signal: Signal) -> None:
    head, tx = run.head, run.tx
    settings = tx.settings
    if repeats(run, "signal", signal.id) and not _corrects(run, signal):
        return
    if head.closing:
        raise RunClosed(f"run {run.id} is {head.status}, and takes no more signals")
    if head.unread >= settings.max_unread_signals:
        raise settings.exceeded("max_unread_signals", f"unread signals of run {run.id}", head.unread + 1)
    name = check_name(settings, "a signal's name", signal.name)
    payload = check_payload(settings, f"the payload of signal {name}", bytes(signal.payload))
    try:
        ANY.decode(payload)
    except InvalidInput as error:
        raise InvalidInput(f"the payload of signal {name} isn't valid JSON: {error}") from None

    number, record = head.signals, tx.original(signal)
    head.signals += 1
    head.unread += 1
    source = (record.topic, record.partition, record.offset, run.id.encode(), record.value)
    unread = Unread(
        number=number, name=name, payload=payload, id=signal.id, received=head.clock, tick=run.tick(), source=source
    )
    tx.put(_key(run, number), unread)
    queue = tx.get(_queue_key(run, name), _Queue)
    if queue is None:
        queue = _Queue(first=number)
    else:
        last = find(run, queue.last)
        assert last is not None
        last.next = number
        tx.put(_key(run, last.number), last)
    queue.last = number
    tx.put(_queue_key(run, name), queue)
    run.emit("signal.received", {"name": name, "id": signal.id})
    if name in (head.waits or ()):
        run.can_resume, run.judged_from = True, number
        if head.misfit is not None:
            head.blocked = None
    if head.parked is not None and queue.first == number:  # behind an unread one, it has been asked about already
        parking.ask_about(run, [name])


def _corrects(run: Run, signal: Signal) -> bool:
    """A signal that is kept although it doesn't fit hasn't been delivered, so its sender may try the id again."""
    if run.head.misfit is None:
        return False
    kept = [each.payload for each in named(run, signal.name) if each.id == signal.id]
    return bool(kept) and bytes(signal.payload) not in kept


def check_awaited(run: Run, names: Iterable[str]) -> None:
    """The names that a run waits for stand in its record."""
    check_payload(run.tx.settings, "the names of the signals that the run awaits", ANY.encode(list(names)))


def peek(run: Run, name: str) -> Unread | None:
    queue = run.tx.get(_queue_key(run, name), _Queue) if run.head.unread else None
    return None if queue is None else find(run, queue.first)


def named(run: Run, name: str) -> Iterator[Unread]:
    """The unread signals of a name, oldest first. The one last given may be consumed meanwhile."""
    signal = peek(run, name)
    while signal is not None:
        yield signal
        signal = find(run, signal.next) if signal.next else None


def consume(run: Run, signal: Unread) -> None:
    head, tx = run.head, run.tx
    queue = tx.get(key := _queue_key(run, signal.name), _Queue)
    assert queue is not None
    if queue.first != signal.number:
        before = next(each for each in named(run, signal.name) if each.next == signal.number)
        before.next, queue.last = signal.next, queue.last if signal.next else before.number
        tx.put(_key(run, before.number), before)
        tx.put(key, queue)
    elif signal.next:
        queue.first = signal.next
        tx.put(key, queue)
    else:
        tx.delete(key)
    tx.delete(_key(run, signal.number))
    head.unread -= 1
    if not head.unread:
        head.oldest_signal = head.signals
    elif head.oldest_signal == signal.number:
        head.oldest_signal = next(unread(run, signal.number)).number


def misfit(run: Run, signal: Unread, why: InvalidInput) -> Failure:
    return Failure.of(InvalidInput(f"signal {signal.name} doesn't fit the type that run {run.id} waits for: {why}"))


def reject(run: Run, signal: Unread, why: Failure) -> None:
    consume(run, signal)
    run.tx.dead_letter(Record(*signal.source), why)
    # It wasn't delivered, so a corrected one with the same id, or a replay of the dead letter, must be.
    if signal.id is not None and (seen := run.tx.get(key := _seen_key(run, f"signal:{signal.id}"), _Seen)):
        seen.counts = False
        run.tx.put(key, seen)


def find(run: Run, number: int) -> Unread | None:
    return run.tx.get(_key(run, number), Unread)


def unread(run: Run, start: int = 0) -> Iterator[Unread]:
    numbers = range(max(start, run.head.oldest_signal), run.head.signals)
    return filter(None, (find(run, number) for number in numbers))


def repeats(run: Run, kind: str, request_id: str | None) -> bool:
    """Whether the run has seen this id. If not, it has now."""
    if request_id is None:
        return False
    name = f"{kind}:{check_name(run.tx.settings, 'an id', request_id)}"
    seen = run.tx.get(_seen_key(run, name), _Seen)
    if seen is None:
        seen, run.head.last_id = _Seen(previous=run.head.last_id), name
    elif seen.counts:
        return True
    seen.counts = True
    run.tx.put(_seen_key(run, name), seen)
    return False


def forget(run: Run, most: int) -> bool:
    """Deletes up to `most` of these records of a run that is being pruned, and says whether that was all."""
    head = run.head
    for _ in range(most):
        if head.unread:
            consume(run, next(unread(run)))
        elif head.last_id is not None:
            seen = run.tx.get(key := _seen_key(run, head.last_id), _Seen)
            head.last_id = seen.previous if seen else None
            run.tx.delete(key)
        else:
            return True
    return False


def _key(run: Run, number: int) -> str:
    return f"g{number}:{run.id}"


def _queue_key(run: Run, name: str) -> str:
    return f"g:{name}\0{run.id}"


def _seen_key(run: Run, name: str) -> str:
    return f"i{name}\0{run.id}"
