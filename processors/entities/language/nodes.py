"""A YAML value that knows where it was written.

Its readers report a mistake and return something harmless, so that one pass finds every error.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sagastream.processors.entities.problems import Problem
from sagastream.processors.entities.values import NUMBERS
from sagastream.processors.spelling import advice, nearest


@dataclass
class Report:
    errors: set[Problem] = field(default_factory=set)
    warnings: set[Problem] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Node:
    report: Report
    file: str
    line: int
    column: int
    value: Any = None  # a scalar, a list of nodes, or a dict of them
    source: str = ""  # a scalar as written
    inset: int | None = None  # how far after `column` its text starts, if it stands on one line
    keys: dict[str, "Node"] = field(default_factory=dict)  # of a mapping
    absent: bool = False  # it stands for a key that was left out

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def problem(self, message: str, suggestion: str, offset: int | None = None) -> Problem:
        shift = 0 if offset is None or self.inset is None else self.inset + offset
        return Problem(self.file, self.line, self.column + shift, message, suggestion)

    def error(self, message: str, suggestion: str, offset: int | None = None) -> None:
        if not self.absent:  # `fields` has reported it, if it was required
            self.report.errors.add(self.problem(message, suggestion, offset))

    def warn(self, message: str, suggestion: str, offset: int | None = None) -> None:
        self.report.warnings.add(self.problem(message, suggestion, offset))

    def _expected(self, what: str, suggestion: str) -> None:
        found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(self.value), f"`{self.source:.60}`")
        self.error(f"expected {what}, found {found}", suggestion)

    def entries(self, what: str) -> Iterator[tuple[str, "Node", "Node"]]:
        """A mapping's names, each with its key and its value. Null is an empty mapping."""
        if isinstance(self.value, dict):
            yield from ((name, self.keys[name], value) for name, value in self.value.items())
        elif self.given:
            self._expected(f"{what} as a mapping", "write `name: value` lines, without a leading dash")

    def items(self, what: str) -> list["Node"]:
        if isinstance(self.value, list):
            return self.value
        if self.given:
            self._expected(f"a list of {what}", "start each with a dash, or write them in [ ]")
        return []

    def one_or_more(self) -> list["Node"]:
        return self.value if isinstance(self.value, list) else [self] if self.given else []

    def fields(self, what: str, required: str = "", optional: str = "") -> dict[str, "Node"]:
        """A declaration's value for each of these keys, which are separated by spaces."""
        known = [*required.split(), *optional.split(), "description"]
        found = dict.fromkeys(known, Node(self.report, self.file, self.line, self.column, absent=True))
        misspelt = set()
        for name, key, value in self.entries(what):
            if name in found:
                found[name] = value
            else:
                key.error(f"unknown key `{name}` in {what}", advice(name, known))
                misspelt.add(nearest(name, known))
        if isinstance(self.value, dict | None):
            for name in required.split():
                if found[name].absent and name not in misspelt:
                    self.error(f"{what} has no `{name}`", f"add `{name}:`")
        return found

    def text(self, what: str) -> str:
        """Any scalar, as it was written."""
        if isinstance(self.value, dict | list | None) or not self.source.strip():
            self._expected(what, "write it as text, in quotes if it has punctuation")
            return ""
        return self.source

    def choice(self, what: str, options: Collection[str]) -> str | None:
        name = self.text(f"the name of a {what}")
        if name and name not in options:
            self.error(f"unknown {what} `{name}`", advice(name, options))
        return name if name in options else None

    def flag(self) -> bool:
        if self.given and type(self.value) is not bool:
            self._expected("true or false", "in YAML 1.2, `yes`, `no`, `on` and `off` are words")
        return self.value is True

    def number(self) -> Any:
        if self.given and type(self.value) not in NUMBERS:
            self._expected("a number", "write digits, without quotes")
        return self.value if type(self.value) in NUMBERS else 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {name: value.plain() for name, value in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value


def claim(names: dict[str, Node], name: str, node: Node, what: str) -> bool:
    """Takes a name, unless an earlier declaration has it."""
    if name in names:
        node.error(f"duplicate {what} `{name}`", f"rename or remove this one or the one at {names[name].place}")
        return False
    names[name] = node
    return True
