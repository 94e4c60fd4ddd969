"""What the pod loop needs of a keyed state machine."""

from collections.abc import Collection
from typing import Any, Protocol

from sagastream.schemas.messages import Message


class Machine(Protocol):
    """Serves one partition through its `Tx`, and does no I/O. It is dropped with the partition, or after an abort.

    Whatever a method raises, its changes are discarded. A `Refusal` then goes to the waiting caller or to
    `dead-letters`; `NotDeployed` and `RunNotFound` are held first.
    """

    @property
    def messages(self) -> Collection[type[Message]]:
        """The messages that it handles."""

    @property
    def prefixes(self) -> str:
        """The first characters of its record keys. No two machines share one."""

    def key(self, message: Any) -> str:
        """The bare id that places the message on a partition. Asked on every partition that the message passes."""

    def handle(self, key: str, message: Any) -> None: ...

    def wake(self, record_key: str) -> None:
        """A record's `due` has come. Put or delete the record, or it isn't woken again."""

    def recover(self, record_key: str) -> None:
        """The partition has a new owner, perhaps with new code, and this record is `live`."""

    def close(self) -> None: ...
