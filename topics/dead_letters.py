"""The form of a dead letter: the original key, bytes and headers, with its source and cause in further headers."""

from sagastream.schemas.errors import Failure
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Output, Record

SOURCE = "source"
PARTITION = "partition"
OFFSET = "offset"  # -1 for a message that never left its partition
ERROR = "error"
CAUSE = "cause"
TIME = "time"
HEADERS = (SOURCE, PARTITION, OFFSET, ERROR, CAUSE, TIME)
REPLAY = "sagastream_replay"  # on a letter that was sent again, with the letter's id


def dead_letter(app: str, record: Record, failure: Failure, now: int) -> Output:
    cause = f"{failure.code}: {failure.message}" if failure.code else failure.message
    facts = (f"{app}.{record.topic}", record.partition, record.offset, failure.type, cause, now)
    headers = [header for header in record.headers or () if header[0] not in HEADERS and header[0] != REPLAY]
    headers += [(name, str(fact).encode()) for name, fact in zip(HEADERS, facts, strict=True)]
    return names.DEAD_LETTERS, BY_KEY, record.key, record.value, headers


def is_replay(record: Record) -> bool:
    return any(name == REPLAY for name, _ in record.headers or ())
