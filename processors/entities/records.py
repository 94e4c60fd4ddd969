"""What is stored for entities. The first character of a key names the kind of record."""

from msgspec import Struct

from sagastream.schemas.errors import Failure
from sagastream.state.store import Stored

ENTITY, ANSWER, FAMILY = "e", "n", "f"


class Mark(Struct, array_like=True, gc=False):
    """Where one saga of an entity stands. It is kept out of the snapshot."""

    step: str | None = None
    ended: bool = False
    since: int = 0
    deadline: int = 0  # of the step's timeout; 0 for none
    version: int = 0  # of its row in the `sagas` table


class Row(Stored):
    """A projection's row. It outlives a delete, so that `_version` goes on rising."""

    version: int = 0
    json: bytes = b""  # as last published; empty once deleted
    width: int = 0  # how many columns that has
    home: str = ""  # the key of the entity's record that holds it instead


class Entity(Stored):
    snapshot: bytes = b"{}"  # exact JSON; rules change a decoded copy, so a rejection has nothing to undo
    shape: int = -1  # of the declarations that last gave it defaults
    seq: int = 0
    ts: int = 0
    changed: bool = False
    sagas: dict[str, Mark] = {}  # noqa: RUF012 (msgspec copies it)
    tenant: str | None = None  # of its last intent, for its timeouts and the outcomes of its runs
    removed: tuple[str, ...] = ()  # declared fields that a rule removed, which must not get their default again
    rows: dict[str, Row] = {}  # noqa: RUF012 (by table, those that lodge here)


class Answer(Stored):
    """The first answer to an intent that had an id."""

    receipt: bytes = b""
    failure: Failure | None = None
    fingerprint: bytes = b""  # of the intent's action and input; empty in records from before it was kept


class Family(Stored):
    """How many more intents may descend from one whose descendants have branched."""

    budget: int = 0


def entity_key(fork: str, stream: str, entity_id: str) -> str:
    return f"{ENTITY}{fork}\0{stream}\0{entity_id}"


def answer_key(fork: str, stream: str, entity_id: str, intent_id: str) -> str:
    return f"{ANSWER}{fork}\0{stream}\0{entity_id}\0{intent_id}"
