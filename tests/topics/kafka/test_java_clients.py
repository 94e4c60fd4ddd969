"""Kafka's own Java producer and consumer, with no code of ours."""

import contextlib
import json

from support.hosts import KafkaHost, eventually

from sagastream import App, Context
from scripts.kafka import tool

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_a_java_producer_starts_a_run_and_a_java_consumer_reads_its_events(
    java, kafka, app_name, tmp_path, monkeypatch
):
    monkeypatch.setenv("SAGASTREAM_PARTITIONS", "3")
    monkeypatch.setenv("SAGASTREAM_STATE", str(tmp_path))
    app = App(app_name)

    @app.workflow
    async def greet(ctx: Context, name: str) -> str:
        return f"hello {name}"

    def options(flag, *settings):
        return [part for setting in settings for part in (flag, setting)]

    start = {"type": "start", "workflow": "greet", "run_id": "order-42", "args": {"name": "Ada"}}
    with contextlib.closing(KafkaHost(f"kafka://{kafka}")) as host:
        client = host.connect(app)
        tool(
            "ConsoleProducer",
            *("--bootstrap-server", kafka, "--topic", f"{app_name}.intents"),
            *options("--reader-property", "parse.key=true", "parse.headers=true"),
            stdin=f"traceparent:{TRACE}\torder-42\t{json.dumps(start)}\n",
        )
        assert client.run("order-42").result(timeout=90) == "hello Ada"
        [sent] = [record for record in host.records("intents") if record.value.startswith(b"{")]
        assert sent.partition == eventually(lambda: host.records("events"))[0].partition  # Java's partitioner is ours

    printed = tool(
        "consumer.ConsoleConsumer",
        *("--bootstrap-server", kafka, "--topic", f"{app_name}.events", "--from-beginning"),
        *("--isolation-level", "read_committed", "--max-messages", "2", "--timeout-ms", "120000"),
        *options("--formatter-property", "print.key=true", "print.headers=true"),
    )
    lines = [line.split("\t") for line in printed.splitlines() if "\t" in line]
    assert [json.loads(value)["type"] for *_, value in lines] == ["run.started", "run.completed"]
    for headers, key, value in lines:
        event = json.loads(value)
        assert key == event["key"] == "order-42"
        assert dict(header.split(":", 1) for header in headers.split(",")) == {
            "ce_specversion": "1.0",
            "ce_id": event["id"],
            "ce_source": f"/sagastream/{app_name}",
            "ce_type": event["type"],
            "content-type": "application/json",
            "traceparent": TRACE,
        }
