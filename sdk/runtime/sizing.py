"""How many processes a pod runs."""

import logging
from collections.abc import Collection

from sagastream import hosts
from sagastream.runtime import resources
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import PREFIX, Settings

logger = logging.getLogger("sagastream.serve")

_WORKING_BYTES = 256 << 20  # RocksDB, Kafka's buffers and a turn, beside the app's code and the two caches


def wanted(settings: Settings, roles: Collection[str]) -> int:
    """Before the number of partitions is known."""
    if set(roles) == {"sink"}:  # more would only stand by
        return 1
    if settings.processes == "auto":
        return _affordable(settings) if hosts.is_kafka(settings) else 1
    if settings.processes > 1 and not hosts.is_kafka(settings):
        raise UsageError(
            f"{settings.processes} processes need Kafka, since one process at a time runs the embedded host: "
            f"give --url kafka://host:9092, or set --processes or {PREFIX}PROCESSES to 1 or auto"
        )
    return settings.processes


def within_partitions(count: int, partitions: int, settings: Settings) -> int:
    if count > partitions:
        level = logging.INFO if settings.processes == "auto" else logging.WARNING
        logger.log(level, "the app's partitions give work to only %d of %d processes", partitions, count)
    return min(count, partitions)


def _affordable(settings: Settings) -> int:
    cores, memory = resources.available()
    loaded = resources.resident_bytes()  # the parent and each child load the app
    each = loaded + 2 * settings.cache_bytes + _WORKING_BYTES
    count = max(1, min(int(cores), (memory - loaded) // each))
    message = "%g cores and %d MiB are enough for %d of this app's processes, at a core and %d MiB each"
    logger.info(message, cores, memory >> 20, count, each >> 20)
    return count
