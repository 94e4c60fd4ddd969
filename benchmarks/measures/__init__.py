"""Measurements. Each takes a `Lab`, warms up, times, checks the results, and only then yields its figures by name."""

from collections.abc import Iterator

Figures = Iterator[tuple[str, float]]
