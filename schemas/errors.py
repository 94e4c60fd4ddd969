"""Every error that sagastream raises, and `Failure`, the form in which an error is stored and sent."""

import itertools
from collections import Counter

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import force_setattr

from sagastream.schemas import tracebacks

_MESSAGE_CHARACTERS = 4_000
_TRACEBACK_CHARACTERS = 12_000
_REMARK_CHARACTERS = 1_000  # of a code, a step, or what we add to a message
_NAME_CHARACTERS = 200
_MOST_CLASSES = 32
_MOST_CAUSES = 10  # of a group, in its message


class Failure(Struct, frozen=True):
    """An exception as data. It is never turned back into its class, so any exception survives a restart."""

    type: str
    message: str
    traceback: str = ""
    classes: tuple[str, ...] = ()  # its class and bases, and those of a group's errors, for `retry_on_signal(only=)`
    step: str | None = None
    code: str | None = None  # of a rejected intent

    def __post_init__(self) -> None:
        """Cuts it to size wherever it came from, since one stored record holds several."""
        force_setattr(self, "type", self.type[:_NAME_CHARACTERS])
        force_setattr(self, "message", self.message[: _MESSAGE_CHARACTERS + _REMARK_CHARACTERS])
        force_setattr(self, "traceback", self.traceback[-_TRACEBACK_CHARACTERS:])
        force_setattr(self, "classes", tuple([name[:_NAME_CHARACTERS] for name in self.classes[:_MOST_CLASSES]]))
        force_setattr(self, "step", self.step and self.step[:_REMARK_CHARACTERS])
        force_setattr(self, "code", self.code and self.code[:_REMARK_CHARACTERS])

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, _Carrier):
            return error.error
        message, traceback = tracebacks.describe(error)
        classes = _classes(error)
        if isinstance(error, BaseExceptionGroup):
            leaves = tracebacks.leaves(error)
            message = f"{message[:_REMARK_CHARACTERS]}: {_causes(leaves)}"
            # Each error's own class comes before any base, in case there are too many to keep.
            lines = dict.fromkeys([classes, *map(_classes, tracebacks.members(error)), *map(_carried, leaves)])
            classes = tuple(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*lines)))))
        return cls(
            type(error).__name__,
            storable(message[:_MESSAGE_CHARACTERS]),
            "" if isinstance(error, Refusal) else storable(traceback[-_TRACEBACK_CHARACTERS:]),
            classes,
        )

    def __str__(self) -> str:
        if self.code:
            return ": ".join(filter(None, (self.type, self.code, self.message)))
        return f"{self.type}: {self.message}"


def _classes(error: BaseException) -> tuple[str, ...]:
    return tuple(f"{base.__module__}.{base.__qualname__}" for base in type(error).__mro__[:-2])


def _carried(error: BaseException) -> tuple[str, ...]:
    return error.error.classes if isinstance(error, _Carrier) else ()


def _causes(leaves: list[BaseException]) -> str:
    """A group's own message says only how many errors it has."""
    counts = Counter(f"{type(each).__name__}: {tracebacks.message(each)}".removesuffix(": ") for each in leaves)
    shown = list(counts.items())[:_MOST_CAUSES]
    share = (_MESSAGE_CHARACTERS - _REMARK_CHARACTERS) // len(shown)
    causes = [text[:share] if count == 1 else f"{text[:share]} ({count} times)" for text, count in shown]
    more = len(leaves) - sum(count for _, count in shown)
    return "; ".join([*causes, f"and {more} more"] if more else causes)


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


decode_failure = Decoder(Failure).decode


class SagastreamError(Exception):
    """The base of all our errors. Its text names the cause and, where there is one, the fix."""


class UsageError(SagastreamError):
    """The calling code or its settings are wrong."""


class Unavailable(SagastreamError):
    """A broker, pod, folder or warehouse can't be reached, or didn't answer in time."""


class Halted(SagastreamError):
    """Going on could lose or corrupt data, so the pod stops."""


class Refusal(SagastreamError):
    """A message was turned down and changed nothing. It goes to the waiting caller, else to `dead-letters`."""


class InvalidInput(Refusal, ValueError):
    """A message, argument or value isn't what was declared."""


class LimitExceeded(Refusal):
    """Something is past a limit. The text names the setting and both numbers."""


class NotDeployed(Refusal):
    """A name or schema that this code doesn't know. A deploy may bring it, so the message is held first."""


class RunNotFound(Refusal):
    """No run has this id."""


class RunClosed(Refusal):
    """The run has ended or is rolling back."""


class RunConflict(Refusal):
    """The id belongs to a run with another workflow or other arguments."""


class PermanentError(Exception):
    """Raise this in an action to fail its step without further tries. It says that the try had no effect."""


def is_permanent(error: BaseException) -> bool:
    """Whether it is a `PermanentError`, or a group with one anywhere in it."""
    return any(isinstance(each, PermanentError) for each in tracebacks.members(error))


class SignalTimeout(SagastreamError, TimeoutError):
    """No signal came in time."""


class ResultTimeout(SagastreamError, TimeoutError):
    """The run hasn't ended yet. It goes on."""


class _Carrier(SagastreamError):
    """Reports an error that was raised elsewhere."""

    def __init__(self, subject: str, error: Failure) -> None:
        super().__init__(subject, error)
        self.error = error

    @property
    def type(self) -> str:
        return self.error.type

    @property
    def message(self) -> str:
        return self.error.message

    @property
    def traceback(self) -> str:
        return self.error.traceback

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.error}"


class ActionFailed(_Carrier):
    """A step's action failed on its last try."""


class ActionExpired(ActionFailed):
    """A step's deadline passed."""


class Rejected(ActionFailed, Refusal):
    """An entity's rules turned an intent down."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, Failure("Rejected", message, code=code))
        self.args = (code, message)
        self.code = code

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code


class RejectedBefore(Rejected):
    """An intent with this id was rejected earlier. This is that answer again: the rules didn't run."""


class ChildFailed(_Carrier):
    """A child run failed and rolled itself back, or couldn't start."""


class ChildExpired(_Carrier):
    """A child run passed its deadline and rolled itself back."""


class ChildCancelled(_Carrier):
    """A child run was cancelled."""


class RunFailed(_Carrier):
    """The run failed."""


class RunCancelled(_Carrier):
    """The run was cancelled."""


class RunExpired(_Carrier):
    """The run passed its timeout."""


_REFUSALS = {kind.__name__: kind for kind in Refusal.__subclasses__()}


def refusal(failure: Failure) -> Refusal:
    """The exception for a refusal that came back from a pod."""
    if failure.code is not None:
        return Rejected(failure.code, failure.message)
    kind = _REFUSALS.get(failure.type)
    return kind(failure.message) if kind else Refusal(str(failure))
