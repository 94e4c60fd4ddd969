import contextlib
import json
import os
import subprocess
import sys

from sagastream.logs import redact


def test_a_token_read_from_a_file_is_hidden_as_the_gateway_takes_it(monkeypatch):
    monkeypatch.setenv("SAGASTREAM_TOKEN", "s3cret-token\n")
    assert redact("sent Bearer s3cret-token twice") == "sent Bearer *** twice"


def test_long_lines_of_several_processes_stay_whole_in_one_pipe():
    code = (
        "import logging, sys; from sagastream import logs; logs.configure('info'); logs.set_process(int(sys.argv[1]))\n"
        "print(flush=True); input()\n"
        "for _ in range(20): logging.info(sys.argv[1] * 100_000)"
    )
    reading, writing = os.pipe()
    with contextlib.ExitStack() as stack, open(reading) as lines:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writing}
        writers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", code, it], **pipes)) for it in "12"]
        os.close(writing)
        assert [writer.stdout.readline() for writer in writers] == [b"\n"] * 2
        for writer in writers:
            os.write(writer.stdin.fileno(), b"\n")
        entries = [json.loads(line) for line in lines]
    assert len(entries) == 40 and all(it["message"] == str(it["process"]) * 100_000 for it in entries)
