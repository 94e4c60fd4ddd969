import subprocess
import sys
from pathlib import Path

import pytest


def test_help_imports_nothing_heavy():
    program = (
        "import sys, sagastream.cli as cli\ntry: cli.main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "dead-letters" in done.stdout
    assert not {"pydantic", "rich", "confluent_kafka", "duckdb", "fastapi", "asyncio"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["lst"], 2, "did you mean 'list'?"),
        (["show"], 2, "sagastream show --help"),
        (["list", "--status", "stuck"], 2, "'blocked'"),
        (["start", "echo", "{value: 1}"], 2, "single quotes"),
        (["start", "echo", "--tag", "vip"], 2, "KEY=VALUE"),
        (["produce", "missing.jsonl"], 2, "No such file or directory. See"),
        (["dead-letters", "--replay"], 2, "--replay ID"),
        (["start", "ecko"], 1, "did you mean 'echo'?"),
        (["start", "echo"], 1, "missing value"),
        (["start", "echo", "[1]"], 1, "must be an object"),
        (["start", "echo", '{"value": "a"}', "--delay", "soon"], 1, "not a duration"),
        (["show", "nobody"], 1, "no run 'nobody'"),
        (["signal", "nobody", "go"], 1, "no run 'nobody'"),
        (["rows", "nothing"], 1, "nothing"),
        (["sink"], 1, "SAGASTREAM_WAREHOUSE"),
        (["sink", "mysql://me:hunter2@127.0.0.1/db"], 1, "duckdb:///"),
        (["serve", "--role", "boss"], 1, "processor,worker"),
        (["serve", "--role", "sink"], 1, "SAGASTREAM_WAREHOUSE"),
        (["serve", "--queue", "defualt"], 1, "did you mean 'default'?"),
        (["--app", "shop", "serve"], 1, "needs the app's code"),
        (["--app", "shop", "check"], 1, "needs the app's code"),
        (["--app", "shpo", "list"], 1, "check --app and --url"),
        (["--app", "gone/app.py", "list"], 1, "does not exist"),
        (["--app", "app.py:other", "list"], 1, "write app.py:app"),
        (["--app", "no_such_module:app", "list"], 1, "No module named"),
        (["--url", "http://me:hunter2@127.0.0.1", "list"], 1, "kafka://host:9092"),
        (["init"], 1, "app.py exists"),
    ],
)
def test_a_mistake_gets_one_line(cli, shop, arguments, code, says):
    line = cli.mistake(*arguments, code=code)
    assert says in line
    assert "hunter2" not in line


def test_a_bad_setting_is_named(cli, shop, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_PARTITIONS", "many")
    assert "SAGASTREAM_PARTITIONS" in cli.mistake("list")


def test_an_app_that_fails_to_import_is_reported_with_its_line(cli):
    Path("app.py").write_text("import json\njson.loads('{')\n")
    assert cli.mistake("check").endswith("(app.py, line 2)")


def test_a_folder_with_other_yaml_is_no_app(cli):
    Path("docker-compose.yml").write_text("services: {}\n")
    assert "sagastream init" in cli.mistake("list")


@pytest.mark.parametrize("target", ["team/billing/app.py", "team/billing", "team.billing.app:app", "team.billing.app"])
def test_an_app_in_a_package_is_found(cli, target):
    Path("team/billing").mkdir(parents=True)
    Path("team/__init__.py").touch()
    Path("team/billing/__init__.py").write_text("NAME = 'billing'")
    Path("team/billing/app.py").write_text("from . import NAME\nfrom sagastream import App\napp = App(NAME)")
    assert cli.json("check", "--app", target)["app"] == "billing"


def test_the_option_wins_over_the_variable(cli, shop, parcels):
    assert cli.json("check")["app"] == "parcels"
    assert cli.json("--app", ".", "check")["app"] == "shop"


def test_without_the_code_the_folders_only_app_can_be_read(cli, shop):
    cli("start", "echo", '{"value": "hi"}', "--id", "r1", "--wait")
    shop.path.unlink()
    assert [run["run_id"] for run in cli.json("list")] == ["r1"]
    assert cli.json("--app", "shop", "show", "r1")["result"] == "hi"
    assert "sagastream serve" in cli.mistake("cancel", "r1")
