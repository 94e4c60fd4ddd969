"""Each test forks in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

import sagastream

PRELUDE = """
import asyncio, gc, multiprocessing, os, signal, sys
import sagastream
from sagastream.engine import Engine

app, url = sagastream.App(sys.argv[1]), sys.argv[2]

@app.lifespan
async def resources():
    opener = os.getpid()
    try:
        yield
    finally:
        if opener != os.getpid():
            print("a child closed its parent's resources", flush=True)

@app.action
async def double(n: int) -> int:
    return 2 * n

@app.workflow
async def job(ctx, n: int) -> int:
    return await ctx.action(double, n)

def serve(session):
    if session.engine is None:
        session.engine = Engine(app, session.log, session.settings)
        session.resources.callback(session.engine.close)

def refused(call):
    try:
        call()
    except sagastream.UsageError as error:
        return "after a fork" in str(error)

def fork():
    if not (child := os.fork()):
        signal.alarm(60)
    return child

def wait(child):
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
"""


@pytest.fixture(params=["embedded", "kafka"])
def url(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_PARTITIONS", "1")
    monkeypatch.setenv("SAGASTREAM_STATE", str(tmp_path))
    return f"kafka://{request.getfixturevalue('kafka')}" if request.param == "kafka" else str(tmp_path)


def printed(program, app_name, url):
    command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(program), app_name, url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split()


def test_a_child_is_refused_its_parents_client_and_does_the_parent_no_harm(app_name, url):
    program = """
        client = sagastream.connect(app, url)
        serve(client.session)
        run = client.start(job, 1)
        print(run.result(60), len(client.runs()))

        def in_child():
            print(all(map(refused, (lambda: client.start(job, 5), run.result, run.info, client.runs))))
            client.close()
            with sagastream.connect(app, url) as own:
                print(own.start(job, 2).result(60))

        if not (child := fork()):
            in_child()
            del client, run
            gc.collect()
            os._exit(0)
        wait(child)
        process = multiprocessing.get_context("fork").Process(target=in_child)
        process.start()
        process.join()
        print(process.exitcode, client.start(job, 3, id="later").result(60))
        client.close() if url.startswith("kafka:") else os._exit(0)  # as in a crash, so the log is read again
    """
    assert printed(program, app_name, url) == ["2", "1", "True", "4", "True", "4", "0", "6"]
    if not url.startswith("kafka:"):
        with sagastream.connect(sagastream.App(app_name), url) as client:
            assert client.run("later").result(60) == 6
            assert len(client.runs(status="completed")) == 4


def test_a_child_is_refused_its_parents_async_client(app_name, url):
    program = """
        loop = asyncio.new_event_loop()
        client = loop.run_until_complete(sagastream.connect_async(app, url).__aenter__())
        serve(client.session)

        async def one(client, n):
            return await (await client.start(job, n)).result(60)

        async def own():
            async with sagastream.connect_async(app, url) as client:
                return await one(client, 2)

        print(loop.run_until_complete(one(client, 1)))
        if not (child := fork()):
            for run in (asyncio.run, loop.run_until_complete):
                print(refused(lambda: run(one(client, 5))))
            loop.run_until_complete(client.close())
            print(asyncio.run(own()))
            os._exit(0)
        wait(child)
        print(loop.run_until_complete(one(client, 3)))
        loop.run_until_complete(client.close())
    """
    assert printed(program, app_name, url) == ["2", "True", "True", "4", "6"]


def test_a_child_that_exits_through_its_parents_with_block_leaves_the_parent_working(app_name, url):
    program = """
        with sagastream.connect(app, url) as client:
            serve(client.session)
            print(client.start(job, 1).result(60))
            if not (child := fork()):
                sys.exit(0)
            wait(child)
            print(client.start(job, 2).result(60))
    """
    assert printed(program, app_name, url) == ["2", "4"]


@pytest.mark.parametrize("early", [True, False], ids=["before the fork", "after it"])
def test_a_child_takes_over_the_folder_that_its_parent_closes(app_name, tmp_path, early):
    program = f"""
        client = sagastream.connect(app, url)
        print(client.start(job, 1).result(60))
        if {early}:
            client.close()
        closed, closing = os.pipe()
        if not (child := fork()):
            with sagastream.connect(app, url) as own:
                os.read(closed, 1)
                print(own.start(job, 2).result(60))
            sys.exit(0)
        client.close()
        os.write(closing, b".")
        wait(child)
        with sagastream.connect(app, url) as client:
            print(len(client.runs(status="completed")))
    """
    assert printed(program, app_name, str(tmp_path)) == ["2", "4", "2"]
