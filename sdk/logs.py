"""Logs of the command line and its pods: a JSON object a line, or plain lines for a terminal. Never a secret."""

import contextlib
import fcntl
import json
import logging
import os
import re
import sys
from datetime import UTC, datetime
from typing import TextIO

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)|([?&](?:ssl)?password=)[^\s&]+")
_SECRET_VARIABLE = re.compile(r"SAGASTREAM_(TOKEN|KAFKA_.*(PASSWORD|SECRET|PASSPHRASE|KEY_PEM).*)", re.IGNORECASE)
_SHORTEST_SECRET = 4  # hiding every "a" would garble the line, and give the secret away
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}

_process: int | None = None  # in a pod of several processes


def printable(text: str) -> str:
    """On one line, with whatever could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def redact(text: str) -> str:
    """Our own messages hold no secrets, but a library's or a user's may."""
    for name in os.environ:
        if _SECRET_VARIABLE.fullmatch(name) and len(secret := os.environ[name].strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _PASSWORD.sub(r"\1\2***", text)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
        }
        if _process is not None:
            entry["process"] = _process
        if record.exc_info:
            entry["traceback"] = redact(self.formatException(record.exc_info))
        return json.dumps(entry | {name: value for name, value in _extras(record).items() if name not in entry})


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        extras = (f"{name}={value}" for name, value in _extras(record).items())
        when = self.formatTime(record, "%H:%M:%S") + ("" if _process is None else f" [{_process}]")
        lines = [" ".join([when, f"{record.levelname.lower():7}", redact(record.getMessage()), *extras])]
        if record.exc_info:
            lines += redact(self.formatException(record.exc_info)).splitlines()
        return "\n".join(map(printable, lines))


def _extras(record: logging.LogRecord) -> dict[str, object]:
    return {
        name: value if isinstance(value, int | None) else redact(str(value))
        for name, value in vars(record).items()
        if name not in _STANDARD
    }


class _Handler(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        """Processes take turns, since a pipe would mix their long lines."""
        self._lock_stream(fcntl.LOCK_EX)
        try:
            super().emit(record)
        finally:
            self._lock_stream(fcntl.LOCK_UN)

    def _lock_stream(self, how: int) -> None:
        if _process is not None:
            with contextlib.suppress(OSError, ValueError):  # not every stream can be locked
                fcntl.lockf(self.stream, how)


def set_process(number: int) -> None:
    """From now on each line says which of the pod's processes wrote it. The parent is 0."""
    global _process
    _process = number


def configure(level: str) -> None:
    """Takes over the root logger, so that an app's own records come out in the same form."""
    handler = _Handler(sys.stderr)
    handler.setFormatter(_Plain() if sys.stderr.isatty() else _Json())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
