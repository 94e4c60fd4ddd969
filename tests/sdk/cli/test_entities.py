import duckdb

PICK_UP = ("intent", "PICK_UP", '{"parcel_id": "p1", "fee": 12345678901234567.89}')


def test_an_intent_prints_its_events_or_its_rejection(cli, parcels):
    assert "PICKED_UP" in cli(*PICK_UP, "--id", "scan-1").stdout
    assert [event["type"] for event in cli.json(*PICK_UP, "--id", "scan-1")["events"]] == ["PICKED_UP"]
    assert cli.mistake(*PICK_UP) == "error: PICK_UP was rejected as WRONG_SAGA_STATE: Already picked up"
    assert cli.json("intent", "PICK_UP", "{}", code=1)["code"] == "INVALID_INPUT"


def test_an_intents_id_tells_a_repeat_from_a_conflict(cli, parcels):
    assert "was applied" in cli(*PICK_UP, "--id", "scan-1").stdout
    again = cli(*PICK_UP, "--id", "scan-1").stdout
    assert "is a repeat" in again and "was applied" not in again
    assert "ID_CONFLICT" in cli.mistake("intent", "PICK_UP", '{"parcel_id": "p1"}', "--id", "scan-1")
    assert ["is a repeat" in cli.mistake(*PICK_UP, "--id", "scan-2") for _ in range(2)] == [False, True]


def test_an_entity_is_inspected_on_main_and_on_a_fork(cli, parcels):
    entity = ("inspect", "entity", "p1", "--stream", "parcel")
    cli(*PICK_UP, "--fork", "trial")
    assert "no intent has changed parcel 'p1'" in cli.mistake(*entity)
    assert cli.json(*entity, "--fork", "trial")["fee"] == "12345678901234567.89"
    cli(*PICK_UP)
    shown = cli(*entity).stdout
    assert "_tmp/delivery/step  1" in shown
    assert " 12345678901234567.89\n" in shown
    assert [event["seq"] for event in cli.json("inspect", "timeline", "p1", "--stream", "parcel")] == [1]
    assert "did you mean `parcel`" in cli.mistake("inspect", "timeline", "p1", "--stream", "parcle")


def test_projections_are_read_and_loaded_into_a_warehouse(cli, parcels):
    cli(*PICK_UP)
    assert cli.json("rows", "progress") == [{"parcel_id": "p1", "step": 1}]
    assert cli.json("query", "at_step", "--param", "step=1") == [{"parcel_id": "p1"}]
    assert cli("query", "at_step", "--param", "step=2").stdout == "No rows.\n"
    assert cli.json("sink", "duckdb:///out.duckdb", "--once")["rows"] >= 1
    with duckdb.connect("out.duckdb") as warehouse:
        assert warehouse.sql("SELECT parcel_id, step FROM progress").fetchall() == [("p1", 1)]


def test_rows_with_different_keys_are_printed_differently(cli, parcels):
    parcels.edit("primary_key: [parcel_id]", "primary_key: [parcel_id, at]")
    parcels.edit("step: INT }", "step: INT, at: TIMESTAMP, fee: DECIMAL, note: TEXT }")
    parcels.edit("derive: {", "derive: { at: '2027-03-05T15:04:00.000250Z', fee: 0.0000001, note: '',")
    cli(*PICK_UP)

    row = cli("rows", "progress").stdout.splitlines()[-1]

    assert row.split() == ["p1", "1", "2027-03-05", "15:04:00.000250Z", "0.0000001", '""']


def test_check_prints_the_rules_that_sagas_become(cli, parcels):
    assert "name: saga_delivery_moving" in cli("check", "--rules").stdout
    assert "saga_delivery_moving" in [rule["name"] for rule in cli.json("check", "--rules")["rules"]]


def test_check_reports_every_error_with_its_place(cli, parcels):
    parcels.edit("op: reject", "op: rejct")
    parcels.edit("value: intent.fee", "value: intnt.fee")
    lines = cli("check", code=1).stderr.splitlines()
    assert [line.split(":")[1:3] for line in lines] == [
        [" parcels/parcels.yaml", "26"],
        [" parcels/parcels.yaml", "32"],
    ]
    assert [error["line"] for error in cli.json("check", code=1)["errors"]] == [26, 32]


def test_check_warns_of_a_rule_that_starts_an_unknown_workflow(cli, parcels):
    parcels.edit("- { op: emit,", "- { op: start, workflow: deliver }\n            - { op: emit,")
    assert "the app has no workflow `deliver`" in cli("check").stderr
    assert any("`deliver`" in warning["message"] for warning in cli.json("check")["warnings"])
