"""Registers an app's schemas, and writes its events and rows in them."""

import logging

from sagastream.schemas.errors import UsageError
from sagastream.schemas.tables import RUNS, SAGAS
from sagastream.topics import names
from sagastream.topics.kafka.plan import full_name
from sagastream.topics.log import Layout, Output
from sagastream.topics.registry.client import Registry
from sagastream.topics.registry.forms import EVENT, FRAME_BYTES, MAGIC, Form, avro_name, retyped, row_form

logger = logging.getLogger("sagastream.registry")


class Outputs:
    """Every schema is registered here and now, so that no commit ever waits for the registry."""

    def __init__(self, registry: Registry, layout: Layout) -> None:
        forms = {names.EVENTS: (EVENT, "sagastream.Event")}
        for table in (RUNS, SAGAS, *layout.tables):
            forms[names.projection(table.name)] = row_form(table), f"sagastream.tables.{avro_name(table.name)}.Row"
        self._forms: dict[str, tuple[Form, bytes]] = {}
        for topic, (form, name) in forms.items():
            try:
                schema_id = registry.register(f"{full_name(layout.app, topic)}-value", form.schema(name))
            except UsageError as error:
                if topic == names.EVENTS:
                    raise
                logger.error("the rows of %s are written as JSON, since %s", topic, error)  # a table stops no write
            else:
                self._forms[topic] = form, MAGIC + schema_id.to_bytes(FRAME_BYTES - len(MAGIC))
        self._warned: set[str] = set()

    def framed(self, output: Output) -> Output:
        """The key never changes: compaction and partitioning compare its bytes, across a change of the setting too."""
        topic, partition, key, value, headers = output
        if value is None or topic not in self._forms:
            return output
        form, frame = self._forms[topic]
        try:
            data = form.to_avro(frame, value)
        except (ValueError, TypeError, OverflowError) as error:  # a stored cell from before its column changed type
            if topic not in self._warned:
                self._warned.add(topic)
                logger.warning("a record of %s doesn't fit its Avro schema, so it is written as JSON: %s", topic, error)
            return output
        return topic, partition, key, data, [*retyped(headers, b"application/avro"), form.header]
