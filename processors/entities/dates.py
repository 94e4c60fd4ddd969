"""The patterns of `format_date`: letters as in Java, and `strftime` codes."""

import functools
import re
from collections.abc import Callable
from datetime import datetime

from sagastream.processors.entities.values import RuleError

Part = str | Callable[[datetime], str]

_TOKEN = re.compile(
    r"'(?P<quoted>[^']*)'|(?P<code>%-?.?)|UTC|GMT|(?P<letters>(?P<letter>[A-Za-z])(?P=letter)*)|.", re.S
)
_STRFTIME = frozenset("aAbBcCdDeFfgGhHIjklmMnpPrRStTuUVwWxXyYzZ%")
_LETTERS = {"yyyy": "%Y", "YYYY": "%Y", "yy": "%y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%-m"}
_LETTERS |= {"dd": "%d", "DD": "%d", "d": "%-d", "D": "%-d", "EEEE": "%A", "EEE": "%a", "a": "%p", "A": "%p"}
_LETTERS |= {"HH": "%H", "H": "%-H", "hh": "%I", "h": "%-I", "mm": "%M", "m": "%-M", "ss": "%S", "s": "%-S"}
_AS_TEXT = {"T": "T", "Z": "Z", "X": "Z", "XXX": "Z"}  # the time is in UTC
_MONTH_AFTER_HOUR = re.compile(r"[Hh]:MM?")
_KNOWN = "yyyy yy MMMM MMM MM M dd d EEEE EEE HH H hh h a mm m ss s SSS SSSSSS"


class BadPattern(RuleError):
    def __init__(self, message: str, suggestion: str) -> None:
        super().__init__(f"{message}; {suggestion}")
        self.message = message
        self.suggestion = suggestion


def format_moment(moment: datetime, pattern: str) -> str:
    return "".join(part if isinstance(part, str) else part(moment) for part in read_pattern(pattern))


@functools.lru_cache(maxsize=64)
def read_pattern(pattern: str) -> tuple[Part, ...]:
    """Raises `BadPattern`."""
    if len(pattern) > 1_000:
        raise BadPattern("the date pattern has over 1,000 characters", "join longer text to it with `concat`")
    tokens = list(_TOKEN.finditer(pattern))
    parts = tuple(map(_part, tokens))
    letters = {token["letters"] for token in tokens if token["letters"]}
    kinds = {each[0] for each in letters}
    if "m" in kinds and kinds & set("yYdD") and not kinds & set("Hh"):
        raise BadPattern("`mm` in a date pattern is the minute", "write `MM` for the month")
    if _MONTH_AFTER_HOUR.search("".join(token[0] for token in tokens if token["quoted"] is None)):
        raise BadPattern("`MM` in a date pattern is the month", "write `mm` for the minute")
    # As in `HHh` or `%d d`, where the letter is more likely to be a unit.
    doubtful = kinds & {"h"} if "H" in kinds else set()
    if any(token["code"] for token in tokens):
        doubtful |= {each for each in letters if len(each) == 1 and each not in _AS_TEXT}
    if doubtful:
        letter = min(doubtful)
        raise BadPattern(f"`{letter}` in this date pattern may be a code or text", f"write '{letter}' for text")
    return parts


def _part(token: re.Match[str]) -> Part:
    if token["quoted"] is not None:
        return token["quoted"] or "'"
    if code := token["code"]:
        if code[1:].removeprefix("-") not in _STRFTIME:
            raise BadPattern(f"`{code}` isn't a strftime code", "write one such as %Y, %m or %d, or %% for the sign")
        return _strftime(code)
    letters = token["letters"]
    if not letters or letters in _AS_TEXT:
        return _AS_TEXT.get(letters, token[0])
    if letters in ("SSS", "SSSSSS"):
        return lambda moment: f"{moment.microsecond:06}"[: len(letters)]
    if letters not in _LETTERS:
        raise BadPattern(f"`{letters}` isn't a code of a date pattern", f"put text in 'quotes', or use: {_KNOWN}")
    return _strftime(_LETTERS[letters])


def _strftime(code: str) -> Part:
    if code[1] == "-":  # not every C library has this flag
        return lambda moment: moment.strftime(f"%{code[2]}").lstrip("0 ") or "0"
    return lambda moment: moment.strftime(code)
