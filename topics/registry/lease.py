"""A pod's lease with a Schema Registry: framed input in, framed events and rows out."""

import contextlib
import logging
import threading
import time
from collections.abc import Mapping, Sequence

from sagastream.schemas.errors import Unavailable
from sagastream.state.store import Changes
from sagastream.topics.log import Aborted, Lag, Layout, Lease, Log, Output, Place, Poll, Record
from sagastream.topics.registry.client import Registry
from sagastream.topics.registry.inputs import Inputs, as_received
from sagastream.topics.registry.outputs import Outputs

logger = logging.getLogger("sagastream.registry")

_RETRY_SECONDS = 1.0


class RegistryLease:
    """Any commit covers every record that was polled. So when one needs a schema and the registry is down, the pod
    gives up its partitions, perhaps to a pod that knows the schema, and asks for them again once it has an answer.
    """

    def __init__(self, log: Log, layout: Layout, url: str) -> None:
        self._log = log
        with contextlib.ExitStack() as on_failure:
            self._registry = on_failure.enter_context(contextlib.closing(Registry(url)))
            self._outputs = Outputs(self._registry, layout)
            lease = log.lease()
            on_failure.pop_all()
        self.name = lease.name  # a pod that comes back does so under a new one
        self._lease: Lease | None = lease
        self._handed_over = False
        self._inputs = Inputs(self._registry, layout.settings)
        self._owned: set[int] = set()
        self._unread: Sequence[Record] = ()
        self._retry_at = 0.0
        self._woken = threading.Event()

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        if self._lease is None:
            self._come_back(timeout)
            return Poll((), {}, ())
        poll = self._lease.poll(timeout, limit, alert=alert)
        try:
            records = self._inputs.as_json(poll.records)
        except Unavailable as error:
            self._wait(error)
            lease, lost = self._lease, self._owned
            self._lease, self._owned, self._unread = None, set(), poll.records
            lease.close()
            return Poll(lost, {}, ())
        self._owned.difference_update(poll.lost)
        self._owned.update(poll.gained)
        return poll._replace(records=records)

    def _come_back(self, timeout: float) -> None:
        early = timeout if self._handed_over else self._retry_at - time.monotonic()
        if self._handed_over or early > 0:
            self._woken.wait(min(timeout, early))
            self._woken.clear()
            return
        try:
            self._inputs.as_json(self._unread)
            self._lease, self._unread = self._log.lease(), ()
            self.name = self._lease.name
        except Unavailable as error:
            self._wait(error)

    def _wait(self, error: Unavailable) -> None:
        logger.warning("input waits for its schema, and this pod will keep trying: %s", error)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def wake(self) -> None:
        (self._woken.set if (lease := self._lease) is None else lease.wake)()

    def caught_up(self, partition: int) -> bool:
        return self._lease is not None and self._lease.caught_up(partition)

    def holdup(self, partition: int) -> Place | None:
        return None if self._lease is None else self._lease.holdup(partition)

    def horizon(self, partition: int, now: int) -> int:
        return 0 if self._lease is None else self._lease.horizon(partition, now)

    def expects(self, partition: int) -> bool:
        return self._lease is not None and self._lease.expects(partition)

    def begin(self, partition: int) -> bool:
        return self._lease is not None and self._lease.begin(partition)

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        if self._lease is not None:
            framed = self._outputs.framed
            self._lease.commit([framed(as_received(output)) for output in outputs], changes)
            return
        try:
            self._log.append(outputs)  # with no partition, these are the outcomes of actions that were running
        except Unavailable as error:
            raise Aborted(str(error)) from None

    def lag(self) -> Lag:
        return Lag(len(self._unread), 0, False) if (lease := self._lease) is None else lease.lag()

    def hand_over(self) -> None:
        self._handed_over = True
        if self._lease is not None:
            self._lease.hand_over()

    def close(self) -> None:
        with contextlib.closing(self._registry):
            if self._lease is not None:
                self._lease.close()
