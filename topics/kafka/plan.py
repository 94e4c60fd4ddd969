"""What an app needs of a Kafka cluster: names, topic settings and size limits. Needs no broker."""

from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import RUNS, SAGAS
from sagastream.topics import names
from sagastream.topics.log import Layout

PODS = "processors"  # the group of the pods, and the start of their transactional ids
# Events are written to the partition of the run or entity by number, so they are tied to the same count.
COPARTITIONED = (*names.INPUTS, names.CHANGELOG, names.EVENTS)
CORE = (*COPARTITIONED, names.REPLIES, names.DEAD_LETTERS, names.REPLAYS)
REPLICAS = 3  # enough to lose a broker and still write to two
IN_SYNC = "min.insync.replicas"

_HOUR = 3_600_000
_SLACK_BYTES = 512 << 10


def full_name(app: str, name: str) -> str:
    """Of a topic, a group or a transactional id."""
    return f"{app}.{name}"


def transactional_prefix(app: str) -> str:
    return full_name(app, f"{PODS}.")


def topics_of(layout: Layout) -> list[str]:
    tables = (names.projection(table.name) for table in (RUNS, SAGAS, *layout.tables))
    return list(dict.fromkeys((*CORE, *map(names.tasks, layout.queues), *tables)))


def input_bytes(settings: Settings) -> int:
    """The largest input record that a pod takes."""
    return 4 * settings.max_payload_bytes + _SLACK_BYTES


def record_bytes(settings: Settings) -> int:
    """The largest record that we write: any input that was taken fits in one, held or as a dead letter."""
    return input_bytes(settings) + _SLACK_BYTES


def in_sync(replicas: int) -> int:
    return 2 if replicas >= REPLICAS else 1


def topic_settings(name: str, settings: Settings, min_in_sync: int) -> dict[str, str]:
    kept: dict[str, object]
    if name == names.CHANGELOG or name.startswith(names.PROJECTION):
        # The newest segment is never compacted, so its size bounds what a restore reads in vain.
        kept = {"cleanup.policy": "compact", "delete.retention.ms": 7 * 24 * _HOUR, "segment.bytes": 128 << 20}
    elif name == names.REPLIES:
        kept = {"cleanup.policy": "delete", "retention.ms": _HOUR, "segment.ms": _HOUR}
    else:
        kept = {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1}
    kept["max.message.bytes"] = record_bytes(settings) + _SLACK_BYTES  # the broker counts a batch's framing too
    kept[IN_SYNC] = min_in_sync
    return {setting: str(value) for setting, value in kept.items()}
