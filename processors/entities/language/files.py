"""Which files make up an app, and their sections merged."""

import glob
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from sagastream.processors.entities.language.documents import read_documents
from sagastream.processors.entities.language.nodes import Node, Report, claim
from sagastream.processors.spelling import advice

MANIFEST = "app.causet"
SUFFIXES = (".yaml", ".yml", ".causet")
_NAMED_SECTIONS = {
    "state": "state",
    "events": "event",
    "actions": "action",
    "sagas": "saga",
    "projections": "projection",
    "queries": "query",
}
_SECTIONS = (*_NAMED_SECTIONS, "listeners")


@dataclass
class Sources:
    report: Report
    app: str | None = None
    complete: bool = True  # whether every file could be read
    listeners: list[Node] = field(default_factory=list)
    _named: dict[str, list[tuple[str, Node, Node]]] = field(default_factory=lambda: defaultdict(list))
    _names: dict[str, dict[str, Node]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def empty(self) -> bool:
        return not self.listeners and not any(self._named.values())

    def section(self, name: str) -> list[tuple[str, Node, Node]]:
        """Each declaration's name, key and body."""
        return self._named[name]

    def add(self, path: Path, *, manifest: bool = False) -> list[Path]:
        """Reads a file. Returns those that it includes."""
        documents = read_documents(path, self.report)
        self.complete &= documents is not None
        included: list[Path] = []
        for document in documents or ():
            for name, key, value in document.entries("the file's sections"):
                if name == "includes" and manifest:
                    included += _included(path.parent, value)
                else:
                    self._add_section(name, key, value)
        return included

    def _add_section(self, section: str, key: Node, body: Node) -> None:
        if section in _NAMED_SECTIONS:
            for name, named, declaration in body.entries(f"`{section}`"):
                if claim(self._names[section], name, named, _NAMED_SECTIONS[section]):
                    self._named[section].append((name, named, declaration))
        elif section == "listeners":
            self.listeners += body.items("listeners")
        elif section == "app":
            self.app = self.app or _topic_name(body.text("the app's name"))
        elif section == "dsl_version":
            if body.source not in ("1", "1.0"):
                body.error(f"unknown dsl_version `{body.source}`", "write `dsl_version: 1`")
        elif section == "includes":
            key.error("`includes` is read only from a manifest", f"name this file {MANIFEST}")
        elif section != "description":
            key.error(f"unknown or unsupported section `{section}`", advice(section, _SECTIONS))


def read_sources(path: Path, report: Report) -> Sources:
    sources = Sources(report)
    files = _matches(path, "**/*") if path.is_dir() else [path]
    manifests = sorted((file for file in files if file.name == MANIFEST), key=lambda file: len(file.parts))
    if manifests:
        manifest, *others = manifests
        if others and manifest.parent != path:
            Node(report, str(others[0]), 1, 1).error(f"{manifest} is a manifest too", "name the folder of one app")
            sources.complete = False
        included = {file.resolve(): file for file in sources.add(manifest, manifest=True)}
        included.pop(manifest.resolve(), None)
        files = list(included.values())
    elif path.is_dir():
        files = [file for file in files if file.suffix.lower() in SUFFIXES]
    for file in files:
        sources.add(file)
    if sources.empty and not report.errors:
        suggestion = f"add `state` and `actions`, in files that end in {', '.join(SUFFIXES)}"
        Node(report, str(path), 1, 1).error("this path declares nothing", suggestion)
    return sources


def _matches(folder: Path, pattern: str) -> list[Path]:
    """As a shell does, this leaves out hidden files and folders, such as `.venv` and an editor's lock files."""
    found = (folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True)))
    return [path for path in found if path.is_file()]


def _included(folder: Path, includes: Node) -> list[Path]:
    files = []
    for _, _, patterns in includes.entries("`includes`"):
        for node in patterns.one_or_more():
            pattern = node.text("a path or a glob")
            matches = _matches(folder, pattern) if pattern and "\0" not in pattern else []
            if pattern and not matches:
                complain = node.warn if "*" in pattern else node.error
                complain(f"`{pattern}` matches no file", "write it relative to the manifest, with forward slashes")
            files += matches
    return files


def _topic_name(name: str) -> str | None:
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return re.sub(r"[^A-Za-z0-9._-]+", "-", letters).strip("-._")[:100] or None
