from decimal import Decimal

import pytest
from support.entities import rejection

import sagastream
from sagastream import App, Context, RunFailed
from sagastream.dead_letters import list_dead_letters, replaying

BANK = """
state:
  account:
    entity_key: account
    fields:
      - { name: balance, type: decimal, default: 0 }
      - { name: gifts, type: int, default: 0 }
sagas:
  audit:
    state: account
    state_path: _tmp/audit
    steps:
      - { name: idle, set: { status: idle } }
      - { name: asked, on: AUDIT_ASKED, set: { status: asked } }
      - { name: checked, on: AUDITED, set: { result: event.result }, timeout: { after: 200ms, emit: AUDIT_FILED } }
      - { name: filed, on: AUDIT_FILED, set: { status: filed }, end: true }
events:
  GIFTED: { state: account, entity_expr: event.to }
listeners:
  - { on: GIFTED, mutate: [{ op: increment, field: gifts }] }
actions:
  MOVE:
    state: account
    input: { account: { type: string, required: true }, by: { type: decimal, required: true } }
    core:
      rules:
        - then:
            - { op: add, path: /balance, value: intent.by }
            - { op: emit, event_type: MOVED, payload: { by: intent.by } }
        - when: { expr: entity.balance < 0 }
          then: [{ op: reject, code: OVERDRAWN }]
  GIFT:
    state: account
    input: { account: string, to: array }
    core:
      rules:
        - then:
            - op: for_each
              path: intent.to
              then:
                - { op: emit, event_type: GIFTED, payload: { to: it } }
                - { op: submit, intent_type: MOVE, payload: { account: it, by: 0.1 } }
  AUDIT:
    state: account
    core:
      rules:
        - then:
            - { op: emit, event_type: AUDIT_ASKED }
            - { op: start, workflow: audit, args: { balance: entity.balance }, on_completed: AUDITED }
  SPLIT:
    state: account
    core:
      rules:
        - then:
            - { op: emit, event_type: DIVIDED }
            - { op: submit, intent_type: SPLIT, payload: { account: "concat(intent.account, 0)" } }
            - { op: submit, intent_type: SPLIT, payload: { account: "concat(intent.account, 1)" } }
projections:
  balances:
    source_events: [MOVED]
    target: { table: balances, primary_key: [account] }
    fields: { account: TEXT, balance: DECIMAL, at: TIMESTAMP }
    derive: { account: event.entity_id, balance: entity.balance, at: event.ts }
  totals:
    source_events: [MOVED]
    target: { table: totals, primary_key: [bank] }
    fields: { bank: TEXT, moves: BIGINT, total: DECIMAL }
    derive: { bank: all }
    aggregates: { MOVED: { moves: { op: add, by: 1 }, total: { op: add, by: event.by } } }
queries:
  rich:
    from: balances
    input: { least: { type: decimal, required: true } }
    fields: [account, balance]
    where: { balance: { gte: input.least }, at: { gt: 2020-01-01 } }
"""


@pytest.fixture
def app(app_name, tmp_path):
    (tmp_path / "bank.yaml").write_text(BANK)
    return App(app_name, entities=tmp_path / "bank.yaml")


def balance(client, account):
    return (client.entity("account", account) or {}).get("balance")


def test_intents_ids_and_forks_survive_a_restart(app, host):
    client = host.connect(app)
    first = client.intent("MOVE", {"account": "a", "by": Decimal("10.10")}, id="one")
    client.intent("MOVE", {"account": "a", "by": 5}, fork="trial")
    assert rejection(client, "MOVE", {"account": "a", "by": -11}).code == "OVERDRAWN"

    client = host.restart()

    assert client.intent("MOVE", {"account": "a", "by": Decimal("10.10")}, id="one") == first
    assert (balance(client, "a"), balance(client, "b")) == (Decimal("10.10"), None)
    assert client.entity("account", "a", "trial")["balance"] == Decimal("15.10")
    assert [event.payload for event in client.timeline("account", "a")] == [{"by": "10.10"}]
    assert client.query("rich", least="10.1") == [{"account": "a", "balance": Decimal("10.10")}]


def test_a_rejected_intent_with_an_id_is_judged_afresh_when_its_letter_is_replayed(app, host):
    client = host.connect(app)
    withdrawal = {"type": "intent", "action": "MOVE", "input": {"account": "a", "by": -3}, "id": "w1"}
    host.produce("intents", withdrawal)
    host.dead_letters(1)
    client.intent("MOVE", {"account": "a", "by": 10})

    client.perform(replaying(client.session, [letter.id for letter in list_dead_letters(client.session)]))

    host.until(lambda: balance(client, "a") == 7)
    assert client.intent("MOVE", {"by": -3, "account": "a"}, id="w1").repeat
    assert rejection(client, "MOVE", {"account": "a", "by": -4}, id="w1").code == "ID_CONFLICT"
    assert balance(client, "a") == 7


def test_plain_json_with_no_key_ends_as_exact_rows(app, host):
    client = host.connect(app)
    for n in range(30):
        host.produce("intents", {"type": "intent", "action": "MOVE", "input": {"account": f"a{n % 10}", "by": 0.1}})
    host.produce("intents", {"type": "intent", "action": "MOVE", "input": {"by": 1}})

    host.until(lambda: client.rows("totals") == [{"bank": "all", "moves": 30, "total": Decimal(3)}])
    assert [row["balance"] for row in client.rows("balances")] == [Decimal("0.3")] * 10
    assert [cause for _, cause in host.dead_letters(1)] == ["INVALID_INPUT: account is required"]


def test_events_and_submits_reach_entities_on_other_partitions(app, host):
    client, friends = host.connect(app), [f"f{n}" for n in range(6)]

    client.intent("GIFT", {"account": "a", "to": friends})

    expected = {"balance": Decimal("0.1"), "gifts": 1, "_tmp": {"audit": {"status": "idle"}}}
    host.until(lambda: all(client.entity("account", friend) == expected for friend in friends))


def test_a_cycle_over_all_partitions_ends_at_the_limit(app, host, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_MAX_DESCENDANTS", "20")

    host.connect(app).intent("SPLIT", {"account": "s"})

    assert len(host.dead_letters(22)) == 22
    assert sum(event.type == "DIVIDED" for event in host.events()) == 21


def test_a_workflow_undoes_an_intent_when_a_later_one_is_rejected(app, host):
    move = app.intent("MOVE")

    @app.workflow
    async def transfer(ctx: Context, amount: int) -> None:
        await ctx.action(move, account="to", by=amount).compensate_with(move, account="to", by=-amount)
        await ctx.action(move, account="from", by=-amount)

    client = host.connect(app)
    client.intent("MOVE", {"account": "from", "by": 10})
    client.start(transfer, 7).result()

    with pytest.raises(RunFailed, match="OVERDRAWN"):
        client.start(transfer, 7).result()
    assert (balance(client, "from"), balance(client, "to")) == (3, 7)


def test_a_run_that_a_rule_starts_moves_a_saga_whose_timeout_ends_it(app, host):
    @app.workflow
    async def audit(ctx: Context, balance: Decimal) -> str:
        return f"{balance} checked"

    client = host.connect(app)
    client.intent("MOVE", {"account": "a", "by": "1.50"})
    client.intent("AUDIT", {"account": "a"})

    host.until(lambda: [(row["step"], row["ended"]) for row in client.rows("sagas")] == [("filed", True)])
    assert client.entity("account", "a")["_tmp"]["audit"] == {"status": "filed", "result": "1.50 checked"}


@pytest.mark.parametrize("host", ["embedded", "kafka"], indirect=True)
def test_a_client_without_the_files_sends_intents_and_queries(app, host):
    host.connect(app)

    with sagastream.connect(app.name, host.url) as client:
        assert client.intent("MOVE", {"account": "a", "by": "2.50"}).entity_id == "a"
        assert client.query("rich", least=2.5) == [{"account": "a", "balance": Decimal("2.50")}]
        with pytest.raises(sagastream.Rejected, match="least is required"):
            client.query("rich")


@pytest.mark.parametrize("late_successes", [0, 1, 2])
def test_an_undo_that_is_an_intent_is_applied_once(app, host, monkeypatch, late_successes):
    monkeypatch.setenv("SAGASTREAM_SETTLE", "200ms")
    move = app.intent("MOVE")

    @app.action(timeout="200ms", tries=max(late_successes, 1), backoff="1ms")
    @host.holdable
    async def charge() -> None:
        if not late_successes:
            raise TimeoutError

    @app.workflow
    async def flow(ctx: Context) -> None:
        await ctx.action(charge).compensate_with(move, account="a", by=5).compensate_on_failure()

    if late_successes:
        host.hold(charge)
    client = host.connect(app)
    run = client.start(flow)
    host.status(run, "failed")
    if late_successes:
        host.release(charge)
    host.advance("500ms")
    assert (run.info().unresolved, balance(client, "a")) == ([], 5)
