"""Reads YAML 1.2 into nodes. Scalars follow the core schema, so `on`, `NO` and `2024-01-31` are text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from sagastream.processors.entities.language.nodes import Node, Report, claim
from sagastream.processors.entities.values import RuleError, read_number

DEEPEST = 100
MOST_ALIASED = 100_000  # values that a file's aliases may stand for, with 100 characters of text counting as one

_WORDS: dict[str, bool | None] = dict.fromkeys(("", "~", "null", "Null", "NULL"))
_WORDS |= dict.fromkeys(("true", "True", "TRUE"), True) | dict.fromkeys(("false", "False", "FALSE"), False)
_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_OTHER_BASE = re.compile(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,80}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEXT_TAGS = ("tag:yaml.org,2002:str", "!")
_CORE_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "map", "seq"))


class _Unreadable(Exception):
    """The rest of the file can't be read. The cause has been reported."""


def read_documents(path: Path, report: Report) -> list[Node] | None:
    """None if the file can't be read to its end."""
    file = str(path)
    try:
        data = path.read_bytes()
        return _Builder(file, report, iter(YAML(typ="base", pure=True).parse(data))).documents()
    except OSError as error:
        Node(report, file, 1, 1).error(f"can't be read: {error.strerror}", "check its path and permissions")
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        Node(report, file, line, 1).error(f"isn't readable text: {error.reason}", "save the file as UTF-8")
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.context, error.problem)))
        suggestion = "indent with spaces, and quote text that has `: `, `#`, brackets or a leading symbol"
        if (at := data.find("\xa0".encode())) >= 0:  # it comes with text copied from a web page, and can't be seen
            suggestion = f"replace the no-break space in line {len(data[: at + 1].splitlines())}, or {suggestion}"
        Node(report, file, mark.line + 1, mark.column + 1).error(f"not valid YAML: {cause}", suggestion)
    except (ValueError, OverflowError, AssertionError) as error:  # ruamel, at a bad escape or `%YAML` version
        Node(report, file, 1, 1).error(f"not valid YAML: {error}", "check its `%` directives and `\\` escapes")
    except _Unreadable:
        pass
    return None


class _Builder:
    def __init__(self, file: str, report: Report, stream: Iterator[Any]) -> None:
        self._file = file
        self._report = report
        self._stream = stream
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with its size and height, once expanded
        self._size = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> list[Node]:
        starts = (event for event in self._stream if isinstance(event, events.DocumentStartEvent))
        return [self._node(next(self._stream), 1) for _ in starts]

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(self._report, self._file, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, node, depth)
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._reach(node, depth)
        self._size += 1
        if event.tag is not None and event.tag not in _TEXT_TAGS + _CORE_TAGS:
            node.error(f"unknown YAML tag `{event.tag}`", "put quotes around text or an expression that starts with !")
        if isinstance(event, events.ScalarEvent):
            self._scalar(event, node)
        elif isinstance(event, events.SequenceStartEvent):
            node.value = list(self._children(depth))
        else:
            children = list(self._children(depth))
            _fill_mapping(node, children[::2], children[1::2])
        if event.anchor is not None:
            self._anchors[event.anchor] = (node, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _reach(self, node: Node, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > DEEPEST:
            node.error(f"{depth} levels of nesting is over the limit of {DEEPEST}", "flatten it")
            raise _Unreadable

    def _alias(self, anchor: str, node: Node, depth: int) -> Node:
        if anchor not in self._anchors:
            node.error(f"alias `*{anchor}` names no earlier value", f"mark one with `&{anchor}`, outside this one")
            raise _Unreadable
        target, size, height = self._anchors[anchor]
        self._reach(node, depth + height)
        self._size += size
        self._aliased += size
        if self._aliased > MOST_ALIASED:
            message = f"aliases expand to {self._aliased} values, over the limit of {MOST_ALIASED}"
            node.error(message, "use fewer aliases within aliases")
            raise _Unreadable
        return target

    def _scalar(self, event: Any, node: Node) -> None:
        text = event.value
        self._size += len(text) // 100
        if _SURROGATE.search(text):
            # JSON writes an emoji as two such escapes.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        node.value = node.source = text
        if event.start_mark.line == event.end_mark.line:
            node.inset = 1 if event.style else 0
        if event.tag in _TEXT_TAGS or (event.style and event.tag is None):
            return
        if text in _WORDS:
            node.value = _WORDS[text]
        elif _OTHER_BASE.fullmatch(text):
            node.value = int(text, 0)
        elif _NUMBER.fullmatch(text):
            try:
                node.value = read_number(text)
            except RuleError as error:
                node.error(str(error), "put quotes around it if it is text")


def _fill_mapping(node: Node, keys: list[Node], values: list[Node]) -> None:
    node.value = {}
    merged: list[Node] = []
    for key, value in zip(keys, values, strict=True):
        name = key.text("a key")
        if name == "<<" and key.inset == 0:
            merged += value.one_or_more()
        elif name and claim(node.keys, name, key, "key"):
            node.value[name] = value
    for base in merged:
        for name, key, value in base.entries("what `<<` merges"):
            node.keys.setdefault(name, key)
            node.value.setdefault(name, value)
