"""The settings in a connection's `options`, as SQL. A pooler refuses that parameter, or drops it unseen."""

import re

from psycopg import sql

from sagastream.schemas.errors import UsageError

_WORD = re.compile(r"(?:\\.|\S)+")  # a backslash keeps a space in its word
_SETTING = re.compile(r"(?:-c|--)([^=]+)=(.*)")


def set_locally(options: str) -> str:
    """A statement that makes the settings for one transaction, which is all that a pooled connection is ours for."""
    words = (re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(options))
    calls = []
    for word in words:
        if not (setting := _SETTING.fullmatch(word + next(words, "") if word == "-c" else word)):
            raise UsageError("through a pooler, the warehouse URL's `options` can hold only settings: -c name=value")
        calls.append(sql.SQL("set_config({}, {}, true)").format(setting[1].replace("-", "_"), setting[2]).as_string())
    return f"SELECT {', '.join(calls)};" if calls else ""
