"""Creates and widens the warehouse's tables, and keeps a bookmark for each in the warehouse itself."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.errors import UsageError
from sagastream.schemas.tables import Index, Table

BOOKMARKS = "_sagastream"
VERSION = "_version"


class Bookmark(Struct, frozen=True):
    """Whose table this is, and how far it has been loaded."""

    app: str
    log: str
    # Every column and index that any release has declared. All sinks load this shape, whatever their own code says.
    table: Table
    offsets: dict[int, int] = {}  # by partition
    loaded_at: int = 0  # epoch seconds
    # Added columns, until the rows that were loaded without them have been read again.
    unfilled: tuple[str, ...] = ()


class Mismatch(UsageError):
    """The warehouse's table isn't the one that this app and log would fill."""


def read_bookmark(warehouse: Warehouse, table: str) -> Bookmark | None:
    found = warehouse.run(f"SELECT bookmark FROM {BOOKMARKS} WHERE name = $1", warehouse.stored(table))
    return msgspec.json.decode(found[0][0], type=Bookmark) if found else None


def write_bookmark(warehouse: Warehouse, bookmark: Bookmark) -> None:
    warehouse.run(
        f"INSERT INTO {BOOKMARKS} VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET bookmark = excluded.bookmark",
        warehouse.stored(bookmark.table.name),
        msgspec.json.encode(bookmark).decode(),
    )


def find(warehouse: Warehouse, app: str, table: str) -> Bookmark | None:
    """None if there is no such table, as after it was dropped. Refuses a table that isn't this app's."""
    if not warehouse.has_table(table):
        return None
    bookmark = read_bookmark(warehouse, table) if warehouse.has_table(BOOKMARKS) else None
    if bookmark is None or (bookmark.app, bookmark.table.name) != (app, table):
        owner = f"is filled by the app {bookmark.app!r}" if bookmark else "wasn't created by a sink"
        raise Mismatch(
            f"the table {table!r} in {warehouse.name} {owner}. Give {app!r} a file, database or schema of its own."
        )
    return bookmark


def prepare(warehouse: Warehouse, app: str, log: str, tables: Collection[Table]) -> list[Bookmark]:
    """Makes the warehouse ready for all these tables, or refuses and changes nothing."""
    _check_distinct(warehouse, "tables", [BOOKMARKS, *(table.name for table in tables)])
    with warehouse.transaction():
        if not warehouse.has_table(BOOKMARKS):
            warehouse.run(f"CREATE TABLE {BOOKMARKS} (name TEXT PRIMARY KEY, bookmark TEXT NOT NULL)")
        bookmarks = []
        for table in tables:
            found = find(warehouse, app, table.name)
            if found:
                check_fits(warehouse, found.table, table)
                if found.log != log:
                    raise _reload(warehouse, table, "was filled from another cluster, folder or set of topics")
            bookmark = _widen(warehouse, found or Bookmark(app, log, _create(warehouse, table)), table)
            if bookmark != found:
                write_bookmark(warehouse, bookmark)
            bookmarks.append(bookmark)
        return bookmarks


def check_fits(warehouse: Warehouse, held: Table, declared: Table) -> None:
    if set(held.primary_key) != set(declared.primary_key):
        was, now = (", ".join(table.primary_key) for table in (held, declared))
        raise _reload(warehouse, held, f"has the primary key ({was}), but the app declares ({now})")
    for column, kind in declared.columns.items():
        if held.columns.get(column, kind) != kind:
            raise _reload(warehouse, held, f"has {column!r} as {held.columns[column]}, but the app declares {kind}")


def _reload(warehouse: Warehouse, table: Table, problem: str) -> Mismatch:
    return Mismatch(
        f"the table {table.name!r} in {warehouse.name} {problem}. "
        "Use another warehouse, or drop the table and a sink will load it again from its topic."
    )


def _check_distinct(warehouse: Warehouse, what: str, names: Sequence[str]) -> None:
    counts = Counter(map(warehouse.stored, names))
    if clashing := [name for name in names if counts[warehouse.stored(name)] > 1]:
        raise UsageError(f"{warehouse.name} can't tell the {what} {clashing} apart. Rename one.")


def _create(warehouse: Warehouse, table: Table) -> Table:
    _check_distinct(warehouse, f"columns of {table.name!r}", [*table.columns, VERSION])
    columns = ", ".join(warehouse.definition(*column) for column in table.columns.items())
    warehouse.run(
        f"CREATE TABLE {warehouse.quote(table.name)} "
        f"({columns}, {VERSION} BIGINT NOT NULL, PRIMARY KEY ({warehouse.listed(table.primary_key)}))"
    )
    return replace(table, indexes=())


def _widen(warehouse: Warehouse, bookmark: Bookmark, declared: Table) -> Bookmark:
    held = bookmark.table
    columns = {column: kind for column, kind in declared.columns.items() if column not in held.columns}
    indexes = [index for index in dict.fromkeys(declared.indexes) if index not in held.indexes]
    _check_distinct(warehouse, f"columns of {held.name!r}", [*held.columns, *columns, VERSION])
    for column in columns.items():
        warehouse.run(f"ALTER TABLE {warehouse.quote(held.name)} ADD COLUMN {warehouse.definition(*column)}")
    for index in indexes:
        _create_index(warehouse, held.name, index)
    table = replace(held, columns=held.columns | columns, indexes=(*held.indexes, *indexes))
    return replace(bookmark, table=table, unfilled=(*bookmark.unfilled, *columns) if bookmark.offsets else ())


def _create_index(warehouse: Warehouse, table: str, index: Index) -> None:
    digest = hashlib.sha256(msgspec.json.encode((table, index))).hexdigest()[:12]
    order = " DESC NULLS LAST" if index.descending else ""
    columns = ", ".join(warehouse.quote(column) + order for column in index.columns)
    name = warehouse.quote(f"{table[:40]}_{digest}")
    warehouse.run(f"CREATE INDEX IF NOT EXISTS {name} ON {warehouse.quote(table)} ({columns})")
