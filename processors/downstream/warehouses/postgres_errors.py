"""Tells what PostgreSQL or PgBouncer refuses for good from what may pass."""

import re

import psycopg

from sagastream.processors.downstream.warehouses.warehouse import Unfit
from sagastream.schemas.errors import SagastreamError, Unavailable, UsageError

# Beginnings of SQLSTATE codes. A dropped table (42P01) is a passing trouble, since the sink creates it again.
_UNFIT = ("21", "22", "23", "54", "P0001")
_PASSING = ("08", "25", "40", "42P01", "53", "55", "57", "58")
# libpq gives no SQLSTATE for a connection that is refused, and PgBouncer gives 08P01 for everything.
_DENIALS = (
    # The login.
    "authentication failed|authentication method|no password supplied|pg_hba.conf|not permitted to log in",
    "no such user|login rejected|FATAL: not allowed|wrong password type|channel binding|GSSAPI encryption required",
    # The database or role.
    "permission denied|does not exist|no such database",
    # The URL's parameters, and the settings in its `options`.
    'invalid .*value|invalid command-line|parameter "|requires a value|unsupported startup parameter|service "',
    # TLS.
    "SSL (was )?required|certificate verify failed|does not match host name|requires a valid client certificate",
    "statement pooling mode",
)
_DENIED = re.compile("|".join(_DENIALS))


def _cause(error: psycopg.Error) -> str:
    return " ".join(str(error).split())


def connection_error(server: str, error: psycopg.Error) -> SagastreamError:
    if _DENIED.search(cause := _cause(error)) or isinstance(error, psycopg.ProgrammingError):
        return UsageError(f"{server} turned us away. Check the warehouse URL and the role's rights: {cause}")
    return Unavailable(f"{server} can't be reached: {cause}")


def statement_error(server: str, error: psycopg.Error) -> SagastreamError:
    text = f"{server}: {error.diag.message_primary or _cause(error)}"
    if error.sqlstate is None:
        return Unfit(text) if isinstance(error, psycopg.DataError) else Unavailable(text)
    if error.sqlstate.startswith(_UNFIT):
        return Unfit(text)
    if error.sqlstate == "08P01" and _DENIED.search(_cause(error)):
        return connection_error(server, error)
    return Unavailable(text) if error.sqlstate.startswith(_PASSING) else UsageError(text)
