"""From a URL to the log that it names."""

import re
from pathlib import Path

from sagastream.processors.catalog import Catalog
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Layout, Log
from sagastream.topics.registry.log import RegistryLog

_BROKERS = re.compile(r"[\w.\[\]:,-]+:\d{2,5}")  # as other Kafka clients take them


def is_kafka(settings: Settings) -> bool:
    return settings.url.startswith("kafka://")


def layout_of(app: Catalog | str, settings: Settings) -> Layout:
    return Layout(app, settings) if isinstance(app, str) else Layout(app.name, settings, app.queues, app.tables)


def open_log(app: Catalog | str, settings: Settings, *, processes: bool) -> Log:
    """`processes` says that this process will run a pod on it."""
    layout = layout_of(app, settings)
    return RegistryLog(_open_host(layout, processes), layout)


def _open_host(layout: Layout, processes: bool) -> Log:
    if is_kafka(layout.settings):
        from sagastream.topics.kafka.log import KafkaLog

        return KafkaLog(layout)
    if _BROKERS.fullmatch(url := layout.settings.url):
        raise UsageError(f"{url} looks like a broker's address: write kafka://{url}, or ./{url} if it is a folder")
    from sagastream.topics.local.log import open_local

    return open_local(layout, processes=processes)


def cache_folder(settings: Settings) -> Path:
    """Where a client keeps its own copy of the projections when no warehouse is set."""
    return Path(settings.state if is_kafka(settings) else settings.url) / "cache"
