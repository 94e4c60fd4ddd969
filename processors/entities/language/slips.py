"""Names that are one slip of the hand apart."""

import re
from collections.abc import Iterable

_DIGITS = re.compile(r"\d+")


def one_slip(word: str, meant: str) -> bool:
    """Whether case, or one letter added, dropped, changed or swapped, tells a word from another."""
    if abs(len(word) - len(meant)) > 1:
        return False
    word, meant = word.lower(), meant.lower()
    same = next((at for at, (a, b) in enumerate(zip(word, meant, strict=False)) if a != b), min(len(word), len(meant)))
    word, meant = word[same:], meant[same:]
    return meant in (word[1:], word[1::-1] + word[2:]) or meant[1:] in (word, word[1:])


def misspelt(name: str, fields: Iterable[str]) -> str | None:
    """The field that a name is probably meant for. `line2` isn't `line1`, and `max` isn't `tax`."""
    word = _letters(name)
    for field in sorted(fields):
        meant = _letters(field)
        if _DIGITS.findall(word) != _DIGITS.findall(meant):
            continue
        too_short = len(meant) < 3 or (len(meant) == 3 == len(word) and sorted(word) != sorted(meant))
        if word == meant or (not too_short and one_slip(word, meant)):
            return field
    return None


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
