"""Creates and widens the warehouse's tables, and keeps a bookmark for each in the warehouse itself."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.errors import UsageError
from sagastream.schemas.tables import KEY_ADVICE, Index, Table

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
    refused: str = ""  # why the last load can't succeed until a person acts; readers are told


class Mismatch(UsageError):
    """The warehouse's table isn't the one that this app and log would fill."""


class Rekeyed(UsageError):
    """Rows were written under another primary key than the declared one. Loading them again mends nothing."""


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


def prepare(warehouse: Warehouse, app: str, log: str, table: Table) -> Bookmark:
    """Makes the warehouse ready for the table, or refuses and changes nothing."""
    with warehouse.transaction():
        if not warehouse.has_table(BOOKMARKS):
            warehouse.run(f"CREATE TABLE {BOOKMARKS} (name TEXT PRIMARY KEY, bookmark TEXT NOT NULL)")
        if found := find(warehouse, app, table.name):
            if found.log != log:
                raise _reload(warehouse, table, "was filled from another cluster, folder or set of topics")
            check_fits(warehouse, found, table)
        else:
            check_dropped(warehouse, app, log, table)
        bookmark = _widen(warehouse, found or Bookmark(app, log, _create(warehouse, table)), table)
        if bookmark != found:
            write_bookmark(warehouse, bookmark)
        return bookmark


def check_fits(warehouse: Warehouse, bookmark: Bookmark, declared: Table) -> None:
    held = bookmark.table
    if change := _check_key(warehouse, bookmark, declared):
        raise _reload(warehouse, held, change)
    for column, kind in declared.columns.items():
        if held.columns.get(column, kind) != kind:
            raise _reload(warehouse, held, f"has {column!r} as {held.columns[column]}, but the app declares {kind}")


def check_dropped(warehouse: Warehouse, app: str, log: str, declared: Table) -> None:
    """A bookmark outlives its table, and still tells under which key the topic's rows were written."""
    bookmark = read_bookmark(warehouse, declared.name) if warehouse.has_table(BOOKMARKS) else None
    if bookmark and (bookmark.app, bookmark.log, bookmark.table.name) == (app, log, declared.name):
        _check_key(warehouse, bookmark, declared)


def _check_key(warehouse: Warehouse, bookmark: Bookmark, declared: Table) -> str | None:
    """Refuses a changed key if rows were loaded under the old one. Otherwise says what has changed, if anything."""
    held = bookmark.table
    if held.primary_key != declared.primary_key:
        was, now = (f"({', '.join(table.primary_key)})" for table in (held, declared))
    elif held.key_types != declared.key_types:
        was, now = held.key_text, declared.key_text
    else:
        return None
    change = f"has the primary key {was}, but the app declares {now}"
    if any(bookmark.offsets.values()):
        raise Rekeyed(f"the table {held.name!r} in {warehouse.name} {change}. {KEY_ADVICE}")
    return change


def _reload(warehouse: Warehouse, table: Table, problem: str) -> Mismatch:
    return Mismatch(
        f"the table {table.name!r} in {warehouse.name} {problem}. "
        "Use another warehouse, or drop the table and a sink will load it again from its topic."
    )


def check_distinct(warehouse: Warehouse, what: str, names: Sequence[str]) -> None:
    counts = Counter(map(warehouse.stored, names))
    if clashing := [name for name in names if counts[warehouse.stored(name)] > 1]:
        raise UsageError(f"{warehouse.name} can't tell the {what} {clashing} apart. Rename one.")


def _create(warehouse: Warehouse, table: Table) -> Table:
    check_distinct(warehouse, f"columns of {table.name!r}", [*table.columns, VERSION])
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
    check_distinct(warehouse, f"columns of {held.name!r}", [*held.columns, *columns, VERSION])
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
