"""Sends changes to the rows of other partitions. Those that a turn makes to one row share a message.

The message stands where its first change would, so no change falls behind anything that its intent sent after it.
It takes no more once something else has been sent to its partition, so none overtakes anything either.
"""

from sagastream.processors.tx import Tx
from sagastream.schemas import avro_writer, wire
from sagastream.schemas.entity_messages import RowChange
from sagastream.topics.log import Output

_LATER_BYTES = 4 << 10  # each change that joins a message copies it
_OPEN_MESSAGES = 256  # a busy row soon has its place again


class Outbox:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        # By table and route: a message's place in the outputs, that output, its bytes before `later`, and `later`.
        self._open: dict[tuple[str, str], tuple[int, Output, bytes, bytes]] = {}

    def send(self, change: RowChange) -> None:
        """`Tx.discard` can't take this back, so it is for a change whose intent has been kept."""
        outputs, row = self._tx.outputs, (change.table, change.route)
        if (found := self._open.pop(row, None)) and not change.delete:
            at, output, head, later = found
            later += b"[%b,%b]\n" % (change.values, change.sums)
            is_last = self._tx.sent_until.get(output[1], 0) <= at < len(outputs)
            if is_last and outputs[at] is output and len(later) <= _LATER_BYTES:  # not an earlier turn's
                # `later` is the last field, so the rest needn't be encoded again.
                outputs[at] = output = (*output[:3], head + avro_writer.long(len(later)) + later, None)
                self._open[row] = at, output, head, later
                return
        data = wire.encode(change)
        output = (change.topic, self._tx.locate(change.route), change.route.encode(), data, None)
        if not change.delete and len(data) <= _LATER_BYTES:
            if len(self._open) == _OPEN_MESSAGES:
                self._open.clear()
            self._open[row] = len(outputs), output, data[:-1], b""
        outputs.append(output)
