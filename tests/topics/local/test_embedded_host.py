"""Whole sagas on the embedded host, through kills, hand-overs and a full disk."""

import contextlib
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict

import pytest
from support import killable_shop as shop
from support.logs import PATIENCE, everything, local

import sagastream
from sagastream.schemas.errors import RunFailed, Unavailable
from sagastream.schemas.events import decode_event
from sagastream.topics import names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EFFECTS", str(tmp_path / "effects"))
    monkeypatch.setenv("SAGASTREAM_MAX_DELIVERIES", "100")
    return tmp_path / "data"


@pytest.fixture
def serve(folder):
    with contextlib.ExitStack() as children:

        def serve():
            command = [sys.executable, shop.__file__, "serve", folder]
            child = children.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            children.callback(child.kill)
            assert child.stdout.readline() == b"open\n"
            return child

        yield serve


def start(client, orders):
    return client.start_many("checkout", [(order,) for order in orders], ids=map(str, orders))


def check_results(runs):
    for run in runs:
        if int(run.id) % 10:
            assert run.result(PATIENCE) == int(run.id)
        else:
            with pytest.raises(RunFailed, match="no courier"):
                run.result(PATIENCE)


def check_exactly_once(folder, count):
    """Each run began and ended once, and had each of its effects in order and under one key."""
    with contextlib.closing(local(folder)) as log:
        events = [decode_event(record.value) for record in everything(log, names.EVENTS)]
        assert everything(log, names.DEAD_LETTERS) == []
    assert Counter((event.key, event.type) for event in events if event.type.startswith("run.")) == Counter(
        (str(order), kind)
        for order in range(count)
        for kind in ("run.started", "run.completed" if order % 10 else "run.failed")
    )
    assert len({event.id for event in events}) == len(events)
    effects = defaultdict(list)
    for line in dict.fromkeys((folder.parent / "effects").read_text().splitlines()):
        run_id, name, _ = line.split()
        effects[int(run_id)].append(name)
    assert effects == {
        order: ["charge", "reserve"] + ([] if order % 10 else ["release", "refund"]) for order in range(count)
    }


def test_every_run_ends_once_though_its_only_process_is_killed_again_and_again(folder, serve):
    chance = random.Random(3)
    for batch in range(5):
        pod = serve()
        with sagastream.connect("shop", folder) as client:
            start(client, range(batch * 200, batch * 200 + 200))
            time.sleep(chance.uniform(0, 0.05))
            pod.kill()
            pod.wait()
    with sagastream.connect(shop.app, folder) as client:
        check_results([client.run(str(order)) for order in range(1_000)])
    check_exactly_once(folder, 1_000)


@pytest.mark.parametrize("ending", ["kill", "close"])
def test_a_client_notices_nothing_when_holders_go_while_it_calls(folder, serve, ending):
    chance, runs = random.Random(4), []
    holder = serve()
    with sagastream.connect("shop", folder) as client:
        for _ in range(3):
            successor = serve()
            threading.Timer(chance.uniform(0.02, 0.2), holder.kill if ending == "kill" else holder.stdin.close).start()
            while holder.poll() is None and len(runs) < 5_000:
                runs += start(client, range(len(runs), len(runs) + 5))
                check_results(runs[-5:-4])
            assert holder.wait(PATIENCE) == (-9 if ending == "kill" else 0)
            holder = successor
        check_results(runs)
    check_exactly_once(folder, len(runs))


def test_a_client_with_the_code_takes_over_from_a_killed_holder(folder, serve):
    holder = serve()
    with sagastream.connect(shop.app, folder) as client:
        runs = start(client, range(300))
        holder.kill()
        check_results(runs)
    check_exactly_once(folder, 300)


def test_a_task_that_kills_its_worker_every_time_fails_and_those_caught_with_it_finish(tmp_path):
    command = [sys.executable, shop.__file__, "open parcels", tmp_path]
    lives = (subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE) for _ in range(8))
    survivor = next(life for life in lives if life.returncode == 0)
    assert survivor.stdout.split() == ["DeliveriesExhausted", "completed", "completed", "completed"]


def test_a_client_without_the_code_can_list_alone_but_not_start(folder):
    with sagastream.connect(shop.app, folder) as client:
        start(client, range(3))
    with sagastream.connect("shop", folder) as client:
        with pytest.raises(Unavailable, match="sagastream serve"):
            start(client, [3])
        assert {run.run_id: run.status for run in client.runs()} == {"0": "failed", "1": "completed", "2": "completed"}
    sagastream.connect(shop.app, folder).close()
    check_exactly_once(folder, 3)


def test_a_full_disk_halts_the_engine_and_every_acknowledged_run_ends_once_there_is_room(folder, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    launch = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m tmpfs "$0" && exec "$@"', small]
    if not shutil.which("unshare") or subprocess.run([*launch, "true"], capture_output=True).returncode:
        launch = ["sh", "-c", 'ulimit -f 4096 && exec "$@"', "sh"]
    command = [*launch, sys.executable, shop.__file__, "fill", small, folder]
    count, message = subprocess.check_output(command, text=True, timeout=PATIENCE).split(maxsplit=1)
    assert "is the disk full" in message
    assert int(count) > 5
    with sagastream.connect(shop.app, folder) as client:
        check_results([client.run(str(order)) for order in range(int(count))])
        stored = len(client.runs(limit=None))  # the start that failed may have been appended
    assert stored - int(count) in (0, 1)
    check_exactly_once(folder, stored)
