import contextlib
import random
import subprocess
import sys

from sagastream.state.store import MemoryStore
from sagastream.topics.kafka.tables import Checkpoint, Tables

KEYS = [b"r%d" % number for number in range(8)]


def rows_of(store):
    return list(store.scan(b"r", b"s"))


def test_tables_read_as_written_across_scans_wipes_and_a_close(tmp_path):
    choose, models = random.Random(0), [MemoryStore(), MemoryStore()]
    with contextlib.closing(Tables(tmp_path)) as tables:
        for turn in range(2_000):
            partition, luck = choose.randrange(2), choose.random()
            rows = {key: choose.choice([None, b"%d" % turn]) for key in choose.sample(KEYS, 2)}
            tables.write([(partition, rows)], {})
            models[partition].write(rows)
            if luck < 0.02:
                tables.wipe(partition)
                models[partition] = MemoryStore()
            elif luck < 0.1:
                assert rows_of(tables.store(partition)) == rows_of(models[partition])
            assert list(map(tables.store(partition).get, KEYS)) == list(map(models[partition].get, KEYS))
    with contextlib.closing(Tables(tmp_path)) as tables:
        assert [rows_of(tables.store(partition)) for partition in range(2)] == list(map(rows_of, models))


def test_after_a_crash_the_checkpoint_is_true_of_the_rows(tmp_path):
    program = """
import os, pathlib, sys
from sagastream.topics.kafka.tables import Checkpoint, Tables
tables = Tables(pathlib.Path(sys.argv[1]))
for turn in range(1, 2_000):  # enough for RocksDB to put some of it on disk
    tables.write([(0, {b"r%05d" % turn: bytes(100_000)})], {0: Checkpoint("topic", turn, 0)})
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=120)
    with contextlib.closing(Tables(tmp_path)) as tables:
        kept = [key for key, _ in tables.store(0).scan(b"r", b"s")]
        assert kept == [b"r%05d" % turn for turn in range(1, len(kept) + 1)]
        assert tables.checkpoint(0) == Checkpoint("topic", len(kept), 0)
