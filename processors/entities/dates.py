"""The patterns of `format_date`: letters as in Java, and `strftime` codes."""

import functools
import re
from collections.abc import Callable
from datetime import datetime

from sagastream.processors.entities.values import RuleError
from sagastream.schemas.durations import epoch_millis

Part = str | Callable[[datetime], str]

_TOKEN = re.compile(r"'(?P<quoted>[^']*)'|(?P<code>%-?.?)|(?P<word>[A-Za-z]+)|.", re.S)
_RUN = re.compile(r"UTC|GMT|(.)\1*")
# What some library would read as codes, so it can't be taken for a word: `ww`, `Ymd`, `YmdHis`, or `Do` for "1st".
_NO_WORD = re.compile(r"(?i:(.)\1*)|[yYMdDEHhmsSaATZ]+|Ymd.*|[DdMQWw]o")
_FOREIGN = ("mon", "month", "mi", "dy", "am", "pm")  # SQL's codes
_STRFTIME = frozenset("aAbBcCdDeFfgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%")
_LETTERS = {"yyyy": "%Y", "YYYY": "%Y", "yy": "%y", "YY": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%-m"}
_LETTERS |= {"dd": "%d", "DD": "%d", "d": "%-d", "D": "%-d", "EEEE": "%A", "EEE": "%a", "a": "%p", "A": "%p"}
_LETTERS |= {"HH": "%H", "H": "%-H", "hh": "%I", "h": "%-I", "mm": "%M", "m": "%-M", "ss": "%S", "s": "%-S"}
_FRACTIONS = ("SSS", "SSSSSS")
_LONG = {letters for letters in (*_LETTERS, *_FRACTIONS) if len(letters) > 1}
_AS_TEXT = {"T": "T", "Z": "Z", "X": "Z", "XXX": "Z", "UTC": "UTC", "GMT": "GMT"}  # the time is in UTC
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
    has_strftime = any(token["code"] for token in tokens)
    parts: list[Part] = []
    kinds: set[str] = set()
    for token in tokens:
        if token["word"] and (codes := _codes_in(token["word"], has_strftime)):
            parts += map(_letter_code, codes)
            kinds.update(code[0] for code in codes)
        elif token["code"]:
            parts.append(_strftime(token["code"]))
        else:
            parts.append(token[0] if token["quoted"] is None else token["quoted"] or "'")
    if not kinds and not has_strftime:
        raise BadPattern("the date pattern has no code", f"use: {_KNOWN}")
    if "m" in kinds and kinds & set("yYdD") and not kinds & set("Hh"):
        raise BadPattern("`mm` in a date pattern is the minute", "write `MM` for the month")
    if _MONTH_AFTER_HOUR.search("".join(token[0] for token in tokens if token["quoted"] is None)):
        raise BadPattern("`MM` in a date pattern is the month", "write `mm` for the minute")
    # As in `HHh` or `A-yyyy`, where the letter is more likely to be a unit or a prefix.
    if doubtful := kinds & set("haA" if "H" in kinds else "" if "h" in kinds else "aA"):
        letter = min(doubtful)
        raise BadPattern(f"`{letter}` in this date pattern may be a code or text", f"write '{letter}' for text")
    return tuple(parts)


def _codes_in(word: str, has_strftime: bool) -> list[str]:
    """None for text, as `Week` and `at` are, and as `h` is in `%Hh%M`."""
    runs = [run[0] for run in _RUN.finditer(word)]
    if has_strftime:
        return runs if all(run in _LONG or run in ("T", "Z") for run in runs) else []
    if word.lower() in _FOREIGN:
        return [word]
    return runs if _NO_WORD.fullmatch(word) or _LONG.intersection(runs) else []


def _letter_code(letters: str) -> Part:
    if letters in _AS_TEXT:
        return _AS_TEXT[letters]
    if letters in _FRACTIONS:
        return lambda moment: f"{moment.microsecond:06}"[: len(letters)]
    if letters not in _LETTERS:
        raise BadPattern(f"`{letters}` isn't a code of a date pattern", f"put text in 'quotes', or use: {_KNOWN}")
    return _strftime(_LETTERS[letters])


def _strftime(code: str) -> Part:
    letter = code[1:].removeprefix("-")
    if letter not in _STRFTIME:
        raise BadPattern(f"`{code}` isn't a strftime code", "write one such as %Y, %m or %d, or %% for the sign")
    if letter == "s":  # the C library would take the time for a local one
        return lambda moment: str(epoch_millis(moment) // 1000)
    if code[1] == "-":  # not every C library has this flag
        return lambda moment: moment.strftime(f"%{letter}").lstrip("0 ") or "0"
    return lambda moment: moment.strftime(code)
