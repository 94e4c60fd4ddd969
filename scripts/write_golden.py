"""Writes tests/golden/v<N>: what this release stores and sends, for every later release to be tested against.

A released set is never rewritten. When a format changes after a release, raise VERSION and keep the old folder.
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from golden import samples, scene
from golden.depot import Depot
from support.rig import Rig

from sagastream.schemas import wire
from sagastream.topics import names
from sagastream.topics.kafka.bookmarks import Bookmark, write_bookmark
from sagastream.topics.kafka.changelog import BOOKMARK, frame
from sagastream.topics.log import Record

VERSION = 2


def write_messages(folder: Path) -> None:
    (folder / "messages").mkdir()
    for message in scene.MESSAGES:
        (folder / "messages" / f"{type(message).__name__}.avro").write_bytes(wire.encode(message))
    (folder / "messages.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(scene.MESSAGES))
    (folder / "input.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(scene.INPUT))


def write_state(folder: Path) -> None:
    app = Depot(mended=False).app
    with tempfile.TemporaryDirectory() as data:
        with contextlib.closing(samples.embedded_log(app, data)) as log, contextlib.closing(Rig(app, log)) as rig:
            scene.stage(rig)
            [store] = log.stores()
            bookmark = Bookmark({names.INTENTS: ("a topic's id", 7)})
            state = [*store.scan(b" ", b"\xff"), (BOOKMARK, write_bookmark(bookmark))]
            changelog = [Record(names.CHANGELOG, 0, 0, key, frame(value)) for key, value in state]
            samples.write_records(folder / "changelog.jsonl", changelog)
            for topic in (names.EVENTS, names.DEAD_LETTERS):
                samples.write_records(folder / f"{topic}.jsonl", rig.records(topic))
            rows = [row for table in app.catalog.tables for row in rig.records(names.projection(table.name))]
            samples.write_records(folder / "rows.jsonl", rows)
            (folder / "keys.json").write_text(json.dumps({task.run_id: task.key for task in rig.actions.taken}) + "\n")
        samples.pack(data, folder / "embedded.tar.xz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", action="store_true", help="replace a set that hasn't been released")
    force, target = parser.parse_args().force, samples.FOLDER / f"v{VERSION}"
    if target.exists() and not force:
        sys.exit(f"{target} exists. Raise VERSION, or pass --force if it hasn't been released.")
    sys.tracebacklimit = 0  # keeps this machine's paths out of stored failures
    with tempfile.TemporaryDirectory() as draft:
        try:
            write_messages(Path(draft))
            write_state(Path(draft))
        finally:
            del sys.tracebacklimit
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(draft, target)
    print(f"wrote {sum(file.stat().st_size for file in target.rglob('*') if file.is_file())} bytes to {target}")


if __name__ == "__main__":
    main()
