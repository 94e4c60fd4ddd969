import json
from pathlib import Path

from sagastream import RunInfo, RunSummary

HOSTILE = "[bold]x[/red] :smile: \x1b[2J\x9b1m\u202e é"


def ids(cli, *filters):
    return [run["run_id"] for run in cli.json("list", *filters)]


def test_a_run_is_started_found_and_signalled(cli, shop):
    assert cli("start", "approved", '{"amount": 3}', "--id", "r1", "--tag", "who=a=b").stdout == "r1\n"
    cli("start", "echo", '{"value": "hi"}', "--id", "r2")
    assert ids(cli) == ["r2", "r1"]
    for filters in (["--awaiting"], ["--awaiting", "approval"], ["--tag", "who=a=b"], ["--workflow", "approved"]):
        assert ids(cli, *filters) == ["r1"]
    assert ids(cli, "--awaiting", "other") == []
    assert "more runs" in cli("list", "--limit", "1").stdout
    assert "sagastream signal r1 approval" in cli("show", "r1").stdout

    cli("signal", "r1", "approval", "true")
    info = cli.json("show", "r1")
    assert (info["status"], info["result"]) == ("completed", True)
    assert tuple(info) == RunInfo.__struct_fields__
    assert tuple(cli.json("list")[0]) == RunSummary.__struct_fields__


def test_waiting_gives_the_result_or_exits_non_zero(cli, shop):
    assert cli.json("start", "echo", '{"value": "hi"}', "--wait")["result"] == "hi"
    assert "failed: PermanentError: no carrier" in cli.mistake("start", "doomed", "--wait")
    assert "is still" in cli.mistake("start", "approved", '{"amount": 1}', "--wait", "--timeout", "0.2")


def test_a_plain_cancel_lists_what_stays_applied_and_a_second_says_that_it_did_nothing(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "r1")
    assert cli("cancel", "r1").stdout.splitlines()[-1].split() == ["1", "charge", "applied", "refund"]
    assert "no effect: run r1 had already ended as cancelled" in cli("cancel", "r1", "--compensate").stdout
    assert shop.calls() == ["charge"]


def test_a_cancel_that_compensates_undoes(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "r1")
    assert cli.json("cancel", "r1", "--compensate")["cancelled"]
    assert shop.calls() == ["charge", "refund"]


def test_a_halted_rollback_is_explained_and_resumed(cli, shop):
    Path("bank-is-down").touch()
    cli("start", "doomed", "--id", "order 1")
    assert ids(cli, "--unresolved") == ["order 1"]
    shown = cli("show", "order 1").stdout
    assert "#2 charge is still applied, because its undo refund failed: PermanentError: the bank is down" in shown
    assert "#1 reserve is still applied, because the rollback halted before its undo release" in shown
    assert "sagastream resume 'order 1'" in shown
    assert "Traceback" in cli("show", "order 1", "--all").stdout

    Path("bank-is-down").unlink()
    assert cli.json("resume", "order 1")["resumed"]
    assert shop.calls() == ["charge", "refund", "release"]
    assert ids(cli, "--unresolved") == []
    assert "nothing to retry" in cli("resume", "order 1").stdout


def test_a_step_that_a_person_dealt_with_is_resolved(cli, shop):
    Path("bank-is-down").touch()
    cli("start", "doomed", "--id", "r1")
    assert "it has charge, reserve" in cli.mistake("resolve", "r1", "ship")
    assert cli.json("resolve", "r1", "charge", "--note", "paid by hand")["unresolved"] == ["reserve"]
    assert "note: paid by hand" in cli("show", "r1").stdout


def test_show_says_why_a_run_is_blocked_and_which_signals_are_unread(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "r1")
    cli("signal", "r1", "aproval")
    shop.edit("ctx.action(charge, amount).compensate_with(refund, RESULT)", "ctx.action(reserve)")
    cli("signal", "r1", "approval", "true")
    shown = cli("show", "r1").stdout
    assert "step 1 was recorded as action charge, but the code now asks for action reserve" in shown
    assert "sagastream check --replay" in shown
    assert "Signals named aproval, approval haven't been read" in shown


def test_the_child_tree_is_bounded_and_keeps_the_child_that_matters(cli, shop):
    cli("start", "family", '{"size": 300, "depth": 1}', "--id", "top")
    shown = cli("show", "top").stdout
    assert "└── top.middle  family" in shown
    assert "    ├── waiter  approved  waiting  for approval" in shown
    assert "and 281 more" in shown
    middle = cli("show", "top.middle").stdout
    assert "run waiter" in middle and "see them with --all" in middle
    assert len(middle.splitlines()) < 120


def test_users_text_stays_text(cli, shop):
    cli("start", "doomed", json.dumps({"why": HOSTILE}), "--id", HOSTILE, "--tag", f"k={HOSTILE}")
    printed = [cli(*each).stdout for each in (["show", HOSTILE, "--all"], ["list"], ["cancel", HOSTILE])]
    printed.append(cli.mistake("signal", HOSTILE, "go"))
    for text in printed:
        assert "[bold]x[/red] :smile: \\x1b[2J\\x9b1m\\u202e é" in text
    for text in (*printed, cli("list", "--json").stdout):
        assert not set(text) & set("\x1b\x9b\u202e")
    assert ids(cli) == [HOSTILE]


def test_commands_that_only_read_process_nothing(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "late", "--delay", "3600")
    cli("--app", "shop", "produce", "-", input='{"type": "start", "workflow": "doomed"}')
    for reading in (["list"], ["check", "--replay"], ["dead-letters"], ["rows", "runs"], ["topics"]):
        cli(*reading)
    assert "No process is serving this folder" in cli("show", "late").stdout
    assert shop.calls() == []


def test_show_suggests_no_resume_for_a_child_that_was_left_running(cli, shop):
    cli("start", "family", '{"size": 0, "depth": 0}', "--id", "top")
    cli("cancel", "top", "--compensate")
    shown = cli("show", "top").stdout
    assert "was left running" in shown and "resolve top" in shown and "resume" not in shown
