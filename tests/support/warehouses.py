"""Projection rows as the engine writes them, and a warehouse to load them into."""

import itertools
import json
import threading
import time
from contextlib import closing, contextmanager

from sagastream.processors.downstream.warehouses.queries import Queries
from sagastream.processors.downstream.warehouses.sink import Sink
from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.schemas.tables import Select, Table
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, read_until

ITEMS = Table("items", {"id": "TEXT", "n": "INT", "note": "TEXT"}, ("id",))
TYPED = Table(
    "typed",
    {
        "id": "TEXT",
        "text": "TEXT",
        "int": "INT",
        "big": "BIGINT",
        "double": "DOUBLE",
        "decimal": "DECIMAL",
        "flag": "BOOLEAN",
        "at": "TIMESTAMP",
        "json": "JSON",
    },
    ("id",),
)

_versions = itertools.count(1)


def _output(table, row, value):
    key = json.dumps({column: row[column] for column in table.primary_key}).encode()
    return names.projection(table.name), BY_KEY, key, value, None


def put(table, **row):
    return _output(table, row, json.dumps({**row, "_version": next(_versions)}).encode())


def tombstone(table, **key):
    return _output(table, key, None)


def delete(table, **key):
    return [put(table, **key, _deleted=True), tombstone(table, **key)]


def eventually(look, expected):
    deadline = time.monotonic() + 60
    while (seen := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected


class Site:
    """One app's log and warehouse."""

    def __init__(self, log, url, app="shop"):
        self.log, self.url, self.app = log, url, app

    def sink(self, *tables):
        return closing(Sink(self.log, self.app, tables, self.url))

    def queries(self, *tables):
        return closing(Queries(self.log, self.app, tables, self.url, None))

    def load(self, table, outputs=()):
        self.log.append(outputs)
        with self.sink(table) as sink:
            return sink.catch_up()

    def rows(self, table, *columns):
        with self.queries(table) as queries:
            rows = queries.select(Select(table.name, columns))
        return [tuple(row.values()) for row in rows] if columns else rows

    def sql(self, sql):
        with closing(warehouse_at(self.url)) as warehouse, warehouse.session(write=True):
            return warehouse.run(sql)

    def letters(self):
        """Each dead letter's key, value and headers."""
        with closing(self.log.read([names.DEAD_LETTERS])) as reader:
            records = itertools.chain(*read_until(reader, self.log.ends([names.DEAD_LETTERS])))
            return [(each.key, each.value, {k: v.decode() for k, v in each.headers}) for each in records]

    @contextmanager
    def running(self, *tables, log=None):
        stop, errors = threading.Event(), []

        def run():
            try:
                with closing(Sink(log or self.log, self.app, tables, self.url)) as sink:
                    sink.run(stop)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            if errors:
                raise errors[0]
