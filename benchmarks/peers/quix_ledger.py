"""The ledger written by hand on Quix Streams, exactly once. Arguments: BROKER APP STATE_FOLDER."""

import sys
import time
from typing import Any

from quixstreams import Application, State

Json = dict[str, Any]


def deposit(intent: Json, state: State) -> Json | None:
    account = state.get("account") or {"balance": 0, "frozen": False, "seq": 0, "_tmp": {"funding": {"step": 0}}}
    if account["frozen"]:
        return None
    account["balance"] += intent["input"]["amount"]
    account["seq"] += 1
    account["_tmp"]["funding"].update(step=1, last=intent["input"]["amount"])
    state.set("account", account)
    return {**intent["input"], **account, "ts": time.time_ns() // 1_000_000}


def event(done: Json) -> Json:
    return {
        "id": f"{done['account_id']}-{done['seq']}",
        "type": "DEPOSITED",
        "key": done["account_id"],
        "seq": done["seq"],
        "ts": done["ts"],
        "payload": {"amount": done["amount"]},
    }


def row(done: Json) -> Json:
    step = done["_tmp"]["funding"]["step"]
    return {"account_id": done["account_id"], "balance": done["balance"], "step": step, "_version": done["seq"]}


def main(broker: str, name: str, folder: str) -> None:
    app = Application(
        broker,
        consumer_group=name,
        auto_offset_reset="earliest",
        state_dir=folder,
        processing_guarantee="exactly-once",
        commit_interval=0.1,  # its default is 5 s; 100 ms is what Kafka Streams uses under exactly-once
        loglevel="ERROR",
        producer_extra_config={"retry.backoff.ms": 1, "retry.backoff.max.ms": 50},
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
    )
    done = app.dataframe(app.topic(f"{name}.intents")).apply(deposit, stateful=True).filter(lambda d: d is not None)
    done.apply(event).to_topic(app.topic(f"{name}.events"))
    done.apply(row).to_topic(app.topic(f"{name}.projection.balances"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
