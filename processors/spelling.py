"""Suggestions for a name that isn't known."""

import difflib
from collections.abc import Iterable


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:100].lower(), by_case, n=1, cutoff=0.7)
    return by_case[close[0]] if close else None


def advice(name: str, known: Iterable[str]) -> str:
    """What to write in place of a name that isn't known."""
    options = list(known)
    if close := nearest(name, options):
        return f"did you mean `{close}`?"
    return f"use one of: {', '.join(options[:40])}" if options else "none is declared"


def suggestion(name: str, known: Iterable[str]) -> str:
    """To end a sentence with, or nothing."""
    close = nearest(name, known)
    return f"; did you mean {close!r}?" if close else ""
