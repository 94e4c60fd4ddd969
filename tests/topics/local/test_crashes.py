"""The log in real processes that are killed, suspended, forked or out of disk."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading

import pytest
from support.logs import PATIENCE, everything, local, output, own, until, values

from sagastream.schemas.errors import Unavailable
from sagastream.topics import names

PRELUDE = """
import os, resource, sys, time
from sagastream.schemas.errors import Halted
from sagastream.schemas.settings import Settings
from sagastream.state.store import Changes
from sagastream.topics.local.log import open_local
from sagastream.topics.log import Layout
log = open_local(Layout("shop", Settings(url=sys.argv[1])), processes=True)
lease = log.lease()
"""

# Copies each intent to `events`, and counts it in the state.
POD = """
store = None
while True:
    poll = lease.poll(1, 3, alert=False)
    if poll.gained:
        store = poll.gained[0]
        print("leading", flush=True)
    if poll.records:
        count = b"%d" % (int(store.get(b"count") or 0) + len(poll.records))
        lease.commit([("events", -1, r.key, r.value, None) for r in poll.records], {0: Changes({b"count": count}, {})})
"""

FILLER = """
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
for number in range(1_000):
    try:
        log.append([("events", -1, b"%d" % number, os.urandom(10_000), None)])
    except Halted as error:
        print(number, error)
        break
try:
    lease.poll(0, 1, alert=False)
except Halted:
    print("the pod halted")
lease.close()
log.close()
"""

QUITTER = """
import threading
def send():
    for _ in range(100_000):
        log.append([("intents", -1, None, b"busy", None)])
threading.Thread(target=send, daemon=True).start()
lease.poll(0, 1, alert=False)
lease.poll(60, 1, alert=False)
"""

FORKER = """
child = os.fork()
if child:
    print(child, flush=True)
time.sleep(120)
"""


@pytest.fixture
def spawn(tmp_path):
    with contextlib.ExitStack() as children:

        def spawn(program):
            command = [sys.executable, "-c", PRELUDE + program, tmp_path]
            child = children.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            children.callback(child.kill)
            return child

        yield spawn


def test_nothing_is_lost_or_doubled_when_holders_are_killed_at_random(tmp_path, spawn):
    chance, sent = random.Random(9), []
    leader = spawn(POD)
    leader.stdout.readline()
    with contextlib.closing(local(tmp_path)) as log:
        for _ in range(5):
            successor = spawn(POD)
            killer = threading.Timer(chance.uniform(0.05, 0.6), leader.kill)
            killer.start()
            while leader.poll() is None:
                batch = [b"%d" % (len(sent) + n) for n in range(chance.randint(1, 5))]
                log.append([output(names.INTENTS, value) for value in batch])
                sent += batch
            assert successor.stdout.readline() == "leading\n"
            leader = successor
        until(lambda: log.ends([names.EVENTS])[names.EVENTS, 0] >= len(sent))
        leader.kill()
        assert values(everything(log, names.EVENTS)) == sent
        assert next(log.stores()).get(b"count") == b"%d" % len(sent)


def test_a_write_that_does_not_fit_halts_the_log_and_loses_nothing_acknowledged(tmp_path, spawn):
    child = spawn(FILLER)
    report, halted = child.communicate(timeout=PATIENCE)[0].splitlines()
    assert (child.returncode, halted) == (0, "the pod halted")
    assert "is the disk full" in report
    acknowledged = [b"%d" % number for number in range(int(report.split()[0]))]
    with contextlib.closing(local(tmp_path)) as log:
        log.append([output(names.EVENTS, b"", b"with room again")])
        assert [record.key for record in everything(log, names.EVENTS)] == [*acknowledged, b"with room again"]


def test_a_program_that_never_closes_its_log_exits_cleanly_while_a_daemon_appends(spawn):
    assert [spawn(QUITTER).wait(PATIENCE) for _ in range(3)] == [0, 0, 0]


def test_a_suspended_holder_makes_calls_fail_in_time_and_they_work_once_it_resumes(tmp_path, spawn):
    holder = spawn(POD)
    holder.stdout.readline()
    with contextlib.closing(local(tmp_path, call_timeout=2)) as log:
        holder.send_signal(signal.SIGSTOP)
        os.waitpid(holder.pid, os.WUNTRACED)
        with pytest.raises(Unavailable, match="suspended"):
            log.ends([names.EVENTS])
        holder.send_signal(signal.SIGCONT)
        log.append([output(names.INTENTS, b"again")])
        assert values(until(lambda: everything(log, names.EVENTS))) == [b"again"]


def test_a_forked_child_that_outlives_the_holder_does_not_keep_the_folder(tmp_path, spawn):
    holder = spawn(FORKER)
    orphan = int(holder.stdout.readline())
    try:
        holder.kill()
        holder.wait()
        with contextlib.closing(local(tmp_path, processes=True)) as log, contextlib.closing(log.lease()) as lease:
            assert own(lease)[0].keys() == {0}
    finally:
        os.kill(orphan, signal.SIGKILL)
