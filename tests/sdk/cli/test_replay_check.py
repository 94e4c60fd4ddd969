from pathlib import Path

import pytest

CHARGE = "await ctx.action(charge, amount).compensate_with(refund, RESULT)"


def mismatches(cli):
    found = cli.json("check", "--replay", code=1)["replay"]["mismatches"]
    return [(each["run_id"], each["step"], each["reason"]) for each in found]


@pytest.mark.parametrize(
    ("old", "new", "step", "reason"),
    [
        (CHARGE, "await ctx.action(reserve)", "charge", "the code now asks for action reserve"),
        ("async def approved(", "async def renamed(", None, "no workflow 'approved'"),
        ("ctx: Context, amount: int", "ctx: Context, amount: list", None, "recorded arguments don't fit"),
        (
            "@app.action\nasync def refund",
            '@app.action(name="repay")\nasync def refund',
            "charge",
            "no action 'refund'",
        ),
        ("def refund(amount: int)", "def refund(amount: dict)", "charge", "wrong arguments for refund"),
    ],
)
def test_code_that_would_block_a_live_run_is_named(cli, shop, old, new, step, reason):
    cli("start", "approved", '{"amount": 3}', "--id", "live")
    cli("start", "echo", '{"value": "finished"}')
    assert cli.json("check", "--replay")["replay"] == {"checked": 1, "mismatches": [], "warnings": []}
    shop.edit(old, new)
    ((run, found_step, found_reason),) = mismatches(cli)
    assert (run, found_step) == ("live", step) and reason in found_reason
    assert reason in cli("check", "--replay", code=1).stdout
    assert [run["run_id"] for run in cli.json("list", "--status", "waiting")] == ["live"]
    assert shop.calls() == ["charge"]


def test_a_step_whose_arguments_have_changed_is_a_warning(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "live")
    shop.edit(CHARGE, CHARGE.replace("amount", "amount + 1"))
    [warning] = cli.json("check", "--replay")["replay"]["warnings"]
    assert (warning["run_id"], warning["step"]) == ("live", "charge")
    assert "step 1 is now called with other arguments" in cli("check", "--replay").stderr


def test_the_undos_of_a_finished_run_with_unresolved_steps_are_checked(cli, shop):
    cli("start", "doomed", "--id", "undone")
    Path("bank-is-down").touch()
    cli("start", "doomed", "--id", "halted")
    shop.edit("def release()", "def release(hold: str)")
    assert mismatches(cli) == [
        ("halted", "reserve", "step 1 couldn't be undone: wrong arguments for release: missing hold")
    ]


def test_a_mended_blocked_run_passes_and_nothing_past_its_history_is_run(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "live")
    shop.edit(CHARGE, "await ctx.action(reserve)  # wrong")
    cli("signal", "live", "approval", "true")
    assert len(mismatches(cli)) == 1
    shop.edit("await ctx.action(reserve)  # wrong", CHARGE)
    shop.edit(
        'return await ctx.signal("approval", bool)',
        'await ctx.signal("approval")\n    ctx.side_effect("new", lambda: note("effect"))',
    )
    cli("check", "--replay")
    assert shop.calls() == ["charge"]
    assert cli.json("show", "live")["status"] == "blocked"


def test_code_whose_next_call_repeats_an_earlier_one_is_named(cli, shop):
    wait = 'return await ctx.signal("approval", bool)'
    cli("start", "approved", '{"amount": 3}', "--id", "live")
    shop.edit(CHARGE, CHARGE.replace("amount", "amount + 1"))
    shop.edit(wait, 'await ctx.signal("approval", bool)\n    await ctx.action(charge, amount)')
    cli("signal", "live", "approval", "true")
    assert cli.json("show", "live")["status"] == "blocked"
    ((run, step, reason),) = mismatches(cli)
    assert (run, step, shop.calls()) == ("live", "charge", ["charge"]) and "have changed places" in reason
