"""What sinks and queries need of a warehouse. All SQL that DuckDB and PostgreSQL share is written outside it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from decimal import Decimal
from itertools import filterfalse
from typing import Any, NamedTuple

from sagastream.schemas.errors import InvalidInput, SagastreamError
from sagastream.schemas.tables import ColumnType

PATIENCE = 60  # seconds to wait for whoever else holds the warehouse, or for a log that has stalled


class Unfit(InvalidInput):
    """The warehouse can't hold a value. Other values in the same statement may be fine."""


class Columns(NamedTuple):
    """Rows, a column at a time. The names are plain ones, not users'."""

    types: Mapping[str, ColumnType]
    values: Sequence[Sequence[Any]]

    @property
    def size(self) -> int:
        return len(self.values[0])


class Warehouse(ABC):
    """Safe to share between threads: a session is one thread's at a time."""

    name: str  # for messages, so without secrets
    types: Mapping[ColumnType, str]
    collation = ""  # makes text columns sort by code point
    holds_nul: bool
    begin: str  # starts a transaction that no other sink's overlaps
    exists: str  # gives a row if there is a table named $1
    contains: str  # whether the JSON {column} contains the JSON {value}
    ilike: str

    @abstractmethod
    def session(self, *, write: bool) -> AbstractContextManager[None]:
        """Holds a connection for `run`. Sessions nest, and the outermost decides `write`."""

    @abstractmethod
    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        """Runs a statement with `$1`, `$2`... bound. Raises `Unfit`, `Unavailable` or `UsageError`."""

    @abstractmethod
    def staged(self, rows: Columns) -> AbstractContextManager[tuple[str, Sequence[object]]]:
        """Hands rows over in bulk. Gives them as a FROM item, with the values that it binds."""

    @abstractmethod
    def stored(self, identifier: str) -> str:
        """The name under which the warehouse files an identifier. Two that share it are the same to it."""

    @abstractmethod
    def close(self) -> None: ...

    def may_have_changed(self) -> bool:
        """False if a look isn't worth it now, since nobody else can have changed anything."""
        return True

    def check(self, numbers: Sequence[Decimal]) -> None:
        """Raises `Unfit` for a decimal that the warehouse would round, or that isn't finite."""
        for number in filterfalse(Decimal.is_finite, numbers):
            raise Unfit(f"{number} isn't a finite decimal")

    def quote(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    def listed(self, identifiers: Sequence[str]) -> str:
        return ", ".join(map(self.quote, identifiers))

    def definition(self, column: str, kind: ColumnType) -> str:
        return f"{self.quote(column)} {self.types[kind]}{self.collation if kind == 'TEXT' else ''}"

    def has_table(self, name: str) -> bool:
        return bool(self.run(self.exists, self.stored(name)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.session(write=True):
            try:
                self.run(self.begin)
                yield
                self.run("COMMIT")
            except BaseException:
                # A lost connection or a failed commit has rolled back already.
                with suppress(SagastreamError):
                    self.run("ROLLBACK")
                raise
