"""How samples are kept in files: records as JSON Lines, and the embedded host's folder as an archive."""

import json
import tarfile
from pathlib import Path

from sagastream.schemas.settings import Settings
from sagastream.topics.local.log import open_local
from sagastream.topics.log import Layout, Record

FOLDER = Path(__file__).parent
_TRANSIENT = ("LOG", "LOCK", ".lock", "socket")


def write_records(path, records):
    """Bytes are written as Latin-1, so that text stays readable."""

    def text(data):
        return None if data is None else data.decode("latin-1")

    lines = [[it.topic, text(it.key), text(it.value), {k: text(v) for k, v in it.headers or ()}] for it in records]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def read_records(path):
    def data(text):
        return None if text is None else text.encode("latin-1")

    return [
        Record(topic, 0, offset, data(key), data(value), [(name, data(it)) for name, it in headers.items()])
        for offset, (topic, key, value, headers) in enumerate(map(json.loads, path.read_text().splitlines()))
    ]


def embedded_log(app, folder):
    layout = Layout(app.name, Settings.load(url=str(folder)), app.catalog.queues, app.catalog.tables)
    return open_local(layout, processes=True)


def pack(folder, archive):
    def kept(entry):
        entry.uid = entry.gid = entry.mtime = 0
        entry.uname = entry.gname = ""
        return None if entry.name.endswith(_TRANSIENT) or "LOG.old" in entry.name else entry

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(folder, ".", filter=kept)


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
