"""From a URL to its warehouse. Each driver takes a while to import, so only the one that is named gets imported."""

from pathlib import Path

from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.errors import UsageError

_FORMS = "duckdb:///relative.duckdb, duckdb:////absolute/file.duckdb or postgresql://user:password@host/database"


def warehouse_at(url: str) -> Warehouse:
    """Checks the URL, but doesn't connect yet."""
    scheme, _, rest = url.partition("://")
    if scheme in ("postgresql", "postgres") and url != scheme:
        from sagastream.processors.downstream.warehouses.postgres import PostgreSQL

        return PostgreSQL(url)
    if scheme == "duckdb" and rest.strip("/") not in ("", ":memory:"):
        from sagastream.processors.downstream.warehouses.duck import DuckDB

        return DuckDB(_file(rest))
    raise UsageError(f"a warehouse is one of {_FORMS}")  # the URL may hold a password


def _file(text: str) -> Path:
    """After three slashes, people mean both `file.duckdb` and `/tmp/file.duckdb`. The first folder tells which."""
    path = text.lstrip("/")
    slashes = len(text) - len(path)
    folder, nested, _ = path.partition("/")
    if slashes > 1 or (slashes and nested and folder not in (".", "..") and Path("/", folder).is_dir()):
        return Path("/", path)
    return Path(path).expanduser()
