"""Every setting and limit. Each is read from `SAGASTREAM_<NAME>`; durations are held as milliseconds."""

import contextlib
import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.errors import LimitExceeded, UsageError

PREFIX = "SAGASTREAM_"


def _duration(value: Duration) -> int:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    return millis(value)


Millis = Annotated[int, BeforeValidator(_duration)]


def _from_a_second(length: int) -> int:
    if length < 1_000:
        raise ValueError("Kafka's client takes no less than 1s")
    return length


_FromASecond = Annotated[Millis, AfterValidator(_from_a_second)]


def _setting(default: object, description: str, *, secret: bool = False) -> Any:
    return Field(default, description=description, repr=not secret)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    url: str = _setting(".sagastream", "`kafka://host:9092[,host:9092]`, or a folder for the embedded host.")
    partitions: PositiveInt = _setting(12, "Partitions of each topic. Fixed when the app is created.")
    state: str = _setting(".sagastream", "Where a Kafka pod keeps its RocksDB tables. Safe to lose.")
    warehouse: str | None = _setting(None, "The warehouse that `serve` fills and clients read.", secret=True)
    schema_registry: str | None = _setting(None, "A Schema Registry URL. Makes events and rows Avro.", secret=True)
    gateway: str = _setting("127.0.0.1:8470", "Where the gateway and console listen.")
    token: str | None = _setting(None, "The gateway's bearer token. Required off loopback.", secret=True)
    probes: str = _setting("127.0.0.1:8471", "Where `/livez`, `/readyz` and `/metrics` listen.")
    processes: PositiveInt | Literal["auto"] = _setting(1, "Processes of a pod on Kafka, or `auto`, as `--processes`.")
    log_level: Literal["debug", "info", "warning", "error"] = _setting("info", "The lowest level that a pod logs.")

    slots: PositiveInt = _setting(4_096, "Actions that one pod has in hand at once.")
    threads: PositiveInt = _setting(32, "Threads for plain (not `async`) actions.")
    batch: PositiveInt = _setting(20_000, "The most messages in one transaction.")
    cache_bytes: PositiveInt = _setting(64 << 20, "Memory for decoded records, and as much for live workflows.")

    call_timeout: Millis = _setting("30s", "How long a client waits for the broker, and for a pod's answer.")
    session_timeout: Millis = _setting("6s", "How long a silent pod keeps its partitions.")
    transaction_timeout: _FromASecond = _setting("10s", "How long one Kafka transaction may take.")
    drain_timeout: Millis = _setting("25s", "How long a stopping pod waits for running actions.")
    settle: Millis = _setting("5m", "How long after a blind undo it runs once more, for requests that land late.")
    spin_timeout: Millis = _setting("5s", "How long workflow code may run between steps before it is blocked.")
    hold: Millis = _setting("1h", "How long a message waits for its run or its code before it is dead-lettered.")
    retention: Millis = _setting("30d", "How long a finished run stays readable and its id taken.")
    intent_id_retention: Millis = _setting("7d", "How long an entity remembers an intent's id.")

    max_payload_bytes: PositiveInt = _setting(512 << 10, "Size of a payload, a result or an entity snapshot.")
    max_request_bytes: PositiveInt = _setting(16 << 20, "Size of an HTTP request's body.")
    max_nesting: PositiveInt = _setting(100, "Levels of nesting in a payload.")
    max_name_bytes: PositiveInt = _setting(1_024, "Size of an id, a name or a tenant.")
    max_tag_bytes: PositiveInt = _setting(16 << 10, "Size of all the tags of a run.")
    max_history: PositiveInt = _setting(100_000, "History entries of a run. A warning comes at a tenth.")
    max_recorded_bytes: PositiveInt = _setting(64 << 20, "Arguments and values that a run records between two waits.")
    max_unread_signals: PositiveInt = _setting(10_000, "Unread signals of a run.")
    max_child_depth: PositiveInt = _setting(100, "Levels of children.")
    max_outputs: PositiveInt = _setting(10_000, "Events, rows and messages from one intent.")
    max_descendants: PositiveInt = _setting(10_000, "Intents descended from one.")
    max_rule_work: PositiveInt = _setting(2_000_000, "List items that one intent visits. 32 bytes copied count as one.")
    max_held_bytes: PositiveInt = _setting(256 << 20, "Held messages of a partition.")
    max_stuck_threads: PositiveInt = _setting(256, "Threads of a pod that are still in actions that timed out.")
    max_deliveries: PositiveInt = _setting(5, "Deliveries of a step that may die with their pod or worker.")

    @classmethod
    def load(cls, **given: object) -> "Settings":
        """The environment's settings, overridden by those given that aren't None."""
        overrides: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        try:
            return cls(**overrides)
        except ValidationError as error:
            problems = (f"{PREFIX}{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
            raise UsageError("; ".join(problems)) from None

    def exceeded(self, limit: str, what: str, actual: int) -> LimitExceeded:
        """The refusal for `what`, which came to `actual` against the setting named `limit`."""
        return LimitExceeded(f"{what}: {actual} is over the limit of {getattr(self, limit)} ({PREFIX}{limit.upper()})")


def kafka_properties() -> dict[str, str]:
    """`SAGASTREAM_KAFKA_SASL_USERNAME=x` as `{"sasl.username": "x"}`, for every Kafka client."""
    prefix = f"{PREFIX}KAFKA_"
    return {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }
