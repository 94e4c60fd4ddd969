"""JSON Lines as messages: each is checked as a pod would check it, and given the key that places it."""

import codecs
from typing import NamedTuple

from sagastream.operations.fields import from_outside
from sagastream.processors.catalog import Catalog
from sagastream.schemas import wire
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import InvalidInput, Refusal
from sagastream.schemas.limits import check_name, check_payload, check_tags, tag_texts
from sagastream.schemas.messages import Cancel, Intent, Message, Outcome, Resolve, Resume, Signal, Start
from sagastream.schemas.settings import Settings
from sagastream.topics.kafka.plan import input_bytes

# Without the code an intent's entity is unknown. Under one key they stay in order while a pod forwards them.
ANY_ENTITY = "intent"

_TAKEN_AS_JSON = (Start, Intent, Signal, Cancel, Resume, Resolve, Outcome)


class Line(NamedTuple):
    number: int
    data: bytes
    message: Message
    key: str | None  # None for a start that leaves its id to the pod


class BadLine(NamedTuple):
    number: int
    cause: str


def read_lines(data: bytes, catalog: Catalog | None, settings: Settings) -> tuple[list[Line], list[BadLine]]:
    good, bad = [], []
    largest = input_bytes(settings) - settings.max_name_bytes
    for number, line in enumerate(data.splitlines(), 1):
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            if len(line) > largest:
                raise settings.exceeded("max_payload_bytes", "bytes in the line", len(line))
            if not line.decode().startswith("{"):
                raise InvalidInput("not a JSON object: write one whole message a line, with no array or comments")
            message = wire.decode(line)
            good.append(Line(number, line, message, checked_key(message, catalog, settings)))
        except UnicodeDecodeError as error:
            bad.append(BadLine(number, f"byte {error.start + 1} isn't UTF-8: save the file as UTF-8"))
        except Refusal as error:
            bad.append(BadLine(number, str(error)))
    return good, bad


def checked_key(message: Message, catalog: Catalog | None, settings: Settings) -> str | None:
    """Raises the `Refusal` that can be foreseen. Names and arguments are checked only if there is a `catalog`."""
    assert isinstance(message, _TAKEN_AS_JSON)
    if not isinstance(message, Outcome) and message.id is not None:
        check_name(settings, "an id", message.id)
    if isinstance(message, Start | Intent) and message.tenant is not None:
        check_name(settings, "a tenant", message.tenant)
    if isinstance(message, Intent):
        check_name(settings, "a fork", message.fork)
        given = check_payload(settings, "the input", bytes(message.input))
        if catalog is None:
            return ANY_ENTITY
        return check_name(
            settings, "the entity's id", catalog.entities.action(message.action).identify(given, settings)
        )
    key = message.run_id
    if isinstance(message, Start):
        _check_start(message, catalog, settings)
        key = message.id if key is None else key
    elif isinstance(message, Signal):
        check_name(settings, "a signal's name", message.name)
        check_payload(settings, "the payload", from_outside(message.payload))
    elif isinstance(message, Outcome):
        check_payload(settings, "the outcome", bytes(message.value))
    return None if key is None else check_name(settings, "a run's id", key)


def _check_start(start: Start, catalog: Catalog | None, settings: Settings) -> None:
    check_name(settings, "a workflow's name", start.workflow)
    args = check_payload(settings, "the arguments", from_outside(start.args))
    if not args.startswith(b"{"):
        raise InvalidInput('the arguments must be an object with one member a parameter, as in {"order": {"id": 42}}')
    if start.tags:
        check_tags(settings, tag_texts(start.tags))
    for duration in (start.timeout, start.delay):
        if duration is not None:
            millis(duration)
    if catalog is not None:
        catalog.workflow(start.workflow, start.version).signature.normalize(args)
