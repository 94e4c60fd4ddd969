"""The messages of runs, tasks and replies. Field names are those of the JSON and Avro forms.

`Raw` fields hold users' values as JSON. After changing a message, run `scripts/write_schemas.py`.
"""

import hashlib
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Raw, Struct

NULL = Raw(b"null")
NO_ARGUMENTS = Raw(b"{}")

# Bounds on what a pod repeats in its records and outputs. They are checked when a message is decoded.
Count = Annotated[int, Meta(ge=0, le=2**53)]
Label = Annotated[str, Meta(max_length=1_024)]
_QUEUE = "[A-Za-z0-9._-]{1,100}"


class Message(Struct, kw_only=True, forbid_unknown_fields=True, tag_field="type", gc=False):
    topic: ClassVar[str] = "intents"
    public: ClassVar[bool] = False  # whether it is also taken as plain JSON


class Request(Message, kw_only=True):
    """A message that a caller may wait on. The `Reply` is keyed by `caller` and repeats `call`."""

    caller: Label | None = None
    call: Count = 0


class Reply(Message, tag="reply"):
    topic = "replies"
    call: int
    value: Raw = NULL  # the answer, or a `Failure`
    refused: bool = False


class Describe(Request, tag="describe"):
    """Asks any pod for the app's tables and queries, for clients that lack its code."""


class Sweep(Message, tag="sweep"):
    """Carries a request for an unknown run through `intents` of every partition, and then home.

    By then each start that was written before the request has reached the run's partition, wherever it landed first.
    """

    request: bytes
    hops: int


class Replay(Request, tag="replay"):
    """Carries a dead letter back to its `source` topic. Answered with whether this request was the first for it."""

    letter: str
    source: Annotated[str, Meta(pattern=rf"^(intents|signals|outcomes|tasks\.{_QUEUE})\Z")]
    key: bytes | None
    value: bytes
    headers: dict[str, bytes]


class ParentLink(Struct, forbid_unknown_fields=True, gc=False):
    """The step that started a child, and what the child takes from it."""

    run_id: str
    incarnation: str
    step: int
    depth: Count
    deadline: Count  # epoch ms, or 0
    connection: Label
    queue: Annotated[str, Meta(pattern=rf"^{_QUEUE}\Z")]


class Start(Request, tag="start"):
    """Answered with the run's id. When the run ends, a second reply, to `call + 1`, has its `Ending`."""

    public = True
    workflow: str
    run_id: str | None = None
    args: Raw = NO_ARGUMENTS  # by parameter name; a caller without the signature lists positional ones under "*"
    id: str | None = None
    version: int | str | None = None
    tags: dict[str, str | bool | int | float] | None = None
    tenant: str | None = None
    timeout: float | str | None = None
    delay: float | str | None = None
    trace: Label | None = None  # W3C traceparent
    parent: ParentLink | None = None
    entity: str | None = None  # the entity that gets a `RunEnded`, with `token` repeated in it
    token: str | None = None


class Signal(Request, tag="signal"):
    topic = "signals"
    public = True
    run_id: str
    name: str
    payload: Raw = NULL
    id: str | None = None


class Cancel(Request, tag="cancel"):
    """Answered with whether it took effect: it doesn't on a run that has ended or is rolling back."""

    public = True
    run_id: str
    compensate: bool = False
    reason: str | None = None
    id: str | None = None


class Resume(Request, tag="resume"):
    public = True
    run_id: str
    id: str | None = None


class Resolve(Request, tag="resolve"):
    public = True
    run_id: str
    step: str
    note: str = ""
    id: str | None = None
    applied: bool = False  # the step stays applied, instead of having been undone by hand
    from_parent: bool = False  # then it is about every unresolved step


class ReadRun(Request, tag="read_run"):
    """Answered with a `RunPage` whose history starts at `position`."""

    run_id: str
    position: int = 0


class Watch(Request, tag="watch"):
    """Answered with the run's `Ending`, once it has one."""

    run_id: str


class Close(Message, tag="close"):
    """From a parent to a child that is still in flight."""

    run_id: str
    incarnation: str
    status: str  # how the child ends
    compensate: bool


class ChildReport(Message, tag="child_report"):
    """From a child to its parent, when it ends and whenever one of the flags changes."""

    topic = "outcomes"
    run_id: str
    incarnation: str
    step: int
    status: str
    unresolved: bool
    value: Raw = NULL  # the result, or a `Failure`
    settling: bool = False  # all of its unresolved steps will clear by themselves
    undoing: bool = False  # it is running an undo while it has such steps
    stalled: bool = False  # its clock has stopped


class RunEnded(Message, tag="run_ended"):
    """To an entity whose rule started the run, or failed to."""

    topic = "outcomes"
    entity: str
    token: str
    run_id: str
    status: str
    value: Raw = NULL  # the result, or a `Failure`


class Task(Message, tag="task"):
    """One delivery of an action or compensation."""

    run_id: str
    incarnation: str
    step: int
    delivery: int
    action: str
    args: Raw
    key: str  # the idempotency key
    attempt: int
    timeout: Count  # ms
    sent: Count  # epoch ms
    tenant: str | None = None
    step_key: str | None = None
    blank: list[str] | None = None  # parameters that get None, because the undone step has no result
    trace: Label | None = None


Status = Literal[
    "completed",
    "failed",  # raised, and may have taken effect
    "refused",  # raised one of its `no_effect` classes
    "permanent",  # refused, and further tries are pointless
    "timeout",  # may have taken effect, and may still report
    "cut",  # after a timeout: it was cancelled, and has now ended
    "unknown",  # ran, and may have taken effect, but further tries are pointless
    "unfit",  # not started: this code lacks the action or can't decode its arguments
    "stale",  # not started: it waited too long for a thread
]


class Outcome(Message, tag="outcome"):
    """What became of one delivery."""

    topic = "outcomes"
    public = True
    run_id: str
    incarnation: str
    step: int
    delivery: int
    status: Status
    value: Raw = NULL  # the result, or a `Failure`


def holder_of(name: str) -> int:
    """The name of a pod or worker in its group, as executions record it. Never 0, which stands for nobody known."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) | 1


CustodyState = Literal["running", "released", "abandoned", "unstarted"]


class Custody(Message, tag="custody"):
    """From a pod or worker, about an execution that has no outcome.

    running     a worker has started it, and is about to give up the task's partition
    released    a worker had claimed it, and leaves it to the next
    abandoned   it has outlasted a drain, and will never report
    unstarted   a pod never started it, since the commit that recorded it seemed to fail
    """

    topic = "outcomes"
    run_id: str
    incarnation: str
    step: int
    delivery: int
    holder: int
    state: CustodyState
    until: int = 0  # the task's `sent` plus its `timeout`, which tells it from a later one of the same number

    @classmethod
    def of(cls, task: Task, holder: int, state: CustodyState) -> "Custody":
        return cls(task.run_id, task.incarnation, task.step, task.delivery, holder, state, task.sent + task.timeout)


class Claim(Request, tag="claim"):
    """A worker asks whether to run a task that is old or may be a redelivery. Answered with a `Grant`."""

    topic = "outcomes"
    run_id: str
    incarnation: str
    step: int
    delivery: int
    redelivery: bool  # an earlier worker may have started it; False promises that nobody has
    alone: bool = False  # the worker has made the room that a grant of `alone` asked for
    orderly: bool = False  # any earlier worker that started it has said so, with a `Custody`
    worker: int = 0
    members: list[int] = []  # with a redelivery: the workers that are in the group


class Grant(Struct):
    """`wait`: a live worker has the task, so claim it again later.

    `alone`: the task may be what kills workers, so claim it again with `alone`. Nothing was counted.
    """

    verdict: Literal["run", "drop", "wait", "alone"]
    delivery: int = 0  # the number to run it under
    crowd: int = 1  # with `alone`: as in `quarantine.crowd`


class Asker(Struct, forbid_unknown_fields=True, gc=False):
    """The workflow step that an intent stands for. It is owed exactly one `Outcome`."""

    run_id: str
    incarnation: str
    step: int
    delivery: int


class Intent(Request, tag="intent"):
    public = True
    action: str
    input: Raw = NO_ARGUMENTS
    id: str | None = None
    fork: str = "main"
    tenant: str | None = None
    trace: Label | None = None
    asker: Asker | None = None


# A task older than this is claimed from its run before it starts.
FRESH_MILLIS = 3_000
