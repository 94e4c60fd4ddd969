"""Durations and moments as users write them. Inside, both are whole milliseconds."""

import functools
import math
import re
import time
from datetime import UTC, datetime, timedelta

from sagastream.schemas.errors import InvalidInput

Duration = timedelta | float | str

NEVER = 1 << 62  # later than any moment

_UNITS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PART = re.compile(r"(\d{1,15}(?:\.\d{1,15})?) ?(ms|s|m|h|d) ?")
_TEXT = re.compile(f"(?:{_PART.pattern}){{1,5}}")
_LONGEST = 1_000 * 365 * _UNITS["d"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def millis(duration: Duration) -> int:
    length = math.nan
    if isinstance(duration, timedelta):
        length = duration / _MILLISECOND
    elif isinstance(duration, str):
        if _TEXT.fullmatch(duration):
            length = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(duration))
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration * 1_000
    if not 0 <= length <= _LONGEST:
        raise InvalidInput(
            f"{duration!r:.80} is not a duration: write a timedelta, seconds, or text such as "
            '"90s", "15m", "2h" or "7d", from zero to 1,000 years'
        )
    return math.ceil(round(length, 3))


def epoch_millis(moment: datetime) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInput(f"{moment!r:.80} is not a moment: write a datetime with a time zone, such as tzinfo=UTC")
    return (moment - _EPOCH) // _MILLISECOND


@functools.lru_cache(maxsize=256)  # all that happens in a turn has one time
def moment(milliseconds: int) -> datetime:
    return _EPOCH + _MILLISECOND * milliseconds


def wall_clock() -> int:
    return time.time_ns() // 1_000_000
