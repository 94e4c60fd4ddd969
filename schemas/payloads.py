"""Users' values as JSON. What is annotated reads back equal and with the same types, or is refused when it is written.

That holds by construction: `Codec` returns JSON only for a value that is provably plain (`values/plain.py`), or that it
has read back and compared (`fidelity.py`).
"""

import contextlib
import functools
from typing import Any

import msgspec
import pydantic

from sagastream.schemas import fidelity
from sagastream.schemas.errors import InvalidInput, UsageError
from sagastream.schemas.values import merging, places, subclasses
from sagastream.schemas.values.notes import read_verbatim, without_notes
from sagastream.schemas.values.plain import Plain, is_json
from sagastream.schemas.values.reading import Reader
from sagastream.schemas.values.trees import Tree
from sagastream.schemas.values.writing import Form, Writer, undeclared, with_class

SCALARS = (int, str, bool, type(None))  # JSON holds these as they are, so they need no conversion and no check
write_scalars = msgspec.json.Encoder().encode

_MOST_DIGITS = 4_000  # Python and pydantic refuse to read an integer that is much longer
_ADVICE = (
    "Pass a value of exactly the annotated type, and let validators and serializers leave it as it is, since they run "
    "at every read and write"
)


def _explain(error: Exception) -> InvalidInput:
    """Users' own validators and serializers can raise anything."""
    if not isinstance(error, pydantic.ValidationError):
        return InvalidInput(f"{error!s:.1000}" or repr(error))
    problems = [f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:5]]
    return InvalidInput(f"{'; '.join(problems):.1000}")


class Codec:
    """One annotation's values as JSON and back. Both ways raise `InvalidInput`."""

    def __init__(self, annotation: Any) -> None:
        self._scalar = annotation if annotation in SCALARS else None
        self._tree = tree = Tree(annotation, lambda value: ANY.decode(codec(Any).draft(value)))
        self._reader = Reader(tree, tree.root, lambda kind, data: codec(kind).decode(data))
        self._read = self._reader.read
        self._writers: dict[Form, Writer] = {}
        self._to_json = self._writer(Form.USUAL).to_json
        plain = Plain(tree)
        self._is_plain, self._constrained = plain.test, plain.constrained
        self._has_unions = "union" in tree.kinds
        self._has_validators = any(kind.startswith("function-") for kind in tree.kinds)

    def decode(self, data: bytes) -> Any:
        try:
            return self._read(data)
        except Exception as error:
            raise _explain(error) from None

    def encode(self, value: object, *, whole: bool = False) -> bytes:
        """`whole` keeps the keys that a model ignores, where a dict stands for one, as `normalize` does."""
        try:
            if type(value) is self._scalar:
                return write_scalars(value)
            return self._plainly(value) or self._converting(value, whole)
        except Exception as error:
            raise _explain(error) from None

    def as_given(self, value: object) -> bytes | None:
        """Plain JSON without the defaults that its reader will generate, so that it is the same whenever it is sent."""
        if self._tree.generates and is_json(value):
            with contextlib.suppress(InvalidInput):
                if not self._lost(value, self.decode(data := ANY.encode(value))):
                    return data
        return None

    def normalize(self, data: bytes) -> bytes:
        """JSON from outside as it is stored: what was sent, and its defaults, so that every read gives the same."""
        return self.complete(data, self.decode(data))

    def complete(self, data: bytes, value: object) -> bytes:
        """`normalize`, for a caller that has decoded the JSON already."""
        try:
            if self._is_plain(value) and "default" not in self._tree.kinds:
                return data
            _refuse_unstorable(value)
            return self._merged(data, value) or self._plainly(value) or self._checked(value)
        except Exception as error:
            raise _explain(error) from None

    def draft(self, value: object, form: Form = Form.USUAL) -> bytes:
        """JSON that nothing has checked."""
        return self._writer(form).to_json(value, by_alias=False, round_trip=True, warnings=False)

    def _writer(self, form: Form) -> Writer:
        if form not in self._writers:
            self._writers[form] = Writer(self._tree, form, codec, lambda value: undeclared(value, self._undeclared))
        return self._writers[form]

    def _undeclared(self, value: object) -> Any:
        """A model or a datetime under `Any`, whose reader gets plain JSON."""
        _refuse_unstorable(value)
        return without_notes(msgspec.json.decode(codec(type(value)).draft(value)))

    def _plainly(self, value: object) -> bytes | None:
        try:
            if not self._is_plain(value):
                return None
            data = self._to_json(value, by_alias=False, round_trip=True, warnings=False)
        except Exception:  # the slow way finds where it is, unless this try has used up an iterator
            _refuse_unstorable(value)
            return None
        if self._constrained or len(data) > _MOST_DIGITS:
            self._read(data)
        return data

    def _converting(self, value: object, whole: bool) -> bytes:
        """A value that isn't of the annotated type may be JSON that stands for one, such as a dict for a model."""
        if not (was_json := is_json(value)):
            value = fidelity.listed(value)
        if self._has_unions:  # a conversion could move it to another member
            with contextlib.suppress(InvalidInput):
                return self._checked(value)
        converted = self._reader.validator.validate_python(value, by_alias=True, by_name=True)
        data = self._plainly(converted)
        if data is not None and not self._has_unions and was_json and data == write_scalars(value):
            return data  # it was the very JSON of what it stands for
        if self._lost(value, converted):
            with contextlib.suppress(InvalidInput):
                return self._checked(value)
            data, converted = None, subclasses.kept(value, converted)
            if change := self._lost(value, converted):
                raise InvalidInput(f"{change}. {_ADVICE}")
        data = data or self._checked(converted)
        if whole and fidelity.may_hold_more(value, converted):
            _refuse_unstorable(converted)
            with contextlib.suppress(InvalidInput):
                return self._merged(ANY.encode(value), converted) or data
        return data

    def _lost(self, value: object, converted: object) -> fidelity.Change | None:
        return places.difference(self._tree, self._tree.root, value, converted, converting=True)

    def _checked(self, value: object) -> bytes:
        """The first form of the value that reads back as it is."""
        _refuse_unstorable(value)
        tried: dict[bytes, InvalidInput] = {}
        for form in Form:
            try:
                data = self.draft(value, form)
            except Exception as error:
                data, tried[b""] = b"", InvalidInput(f"{_unwritable(value)}: {_explain(error)}")
            if data not in tried:
                if (refusal := self._refusal(data, value)) is None:
                    return data
                tried[data] = refusal
        raise tried[next(filter(None, reversed(tried)), b"")]  # what changed says more than what couldn't be written

    def _refusal(self, data: bytes, value: object) -> InvalidInput | None:
        try:
            change = places.difference(self._tree, self._tree.root, value, self._read(data))
        except Exception as error:
            return _explain(error)
        return InvalidInput(f"{change}. {_ADVICE}") if change else None

    def _merged(self, data: bytes, value: object) -> bytes | None:
        """What was sent and what was made of it in one, if that reads back as the value."""
        try:
            sent, written = read_verbatim(data), read_verbatim(self.draft(value))
        except Exception:  # such as NaN, which only pydantic reads
            return None
        merges = (
            [merging.extended, merging.completed] if self._has_validators else [merging.completed, merging.extended]
        )
        for last in (False, True):
            if last:  # the draft's form may be what fails
                written = read_verbatim(self._plainly(value) or self._checked(value))
            for merge in merges:
                merged = write_scalars(merge(sent, written, self._tree.aliases))
                if self._refusal(merged, value) is None:
                    return merged
        return None


class _Unannotated(Codec):
    """For a sender that lacks the annotation. Its reader may have one, so models and datetimes keep their notes."""

    def _undeclared(self, value: object) -> Any:
        written = msgspec.json.decode(codec(type(value)).encode(value))
        return with_class(value, written, type(value).__name__) or written  # the reader may have a union


def _refuse_unstorable(value: object) -> None:
    if found := fidelity.unstorable_in(value):
        raise InvalidInput(str(found))


def _unwritable(value: object) -> str:
    """The path to the innermost part of a value that can't be written."""
    path: fidelity.Path = ()
    for _ in range(100):  # it may hold itself
        failing = ((key, each) for key, each in (fidelity.members(value) or {}).items() if not _writable(each))
        if (found := next(failing, None)) is None:
            break
        path, value = (*path, (value, found[0])), found[1]
    return str(fidelity.Change(path, "can't be written"))


def _writable(value: object) -> bool:
    try:
        codec(Any).draft(value)
    except Exception:
        return False
    return True


@functools.lru_cache(maxsize=1_024)
def _cached(annotation: Any, spelling: str) -> Codec:
    """`str | bytes` equals `bytes | str`, but they don't read alike."""
    return Codec(annotation)


def codec(annotation: Any) -> Codec:
    try:
        return _cached(annotation, repr(annotation)) if _hashable(annotation) else Codec(annotation)
    except pydantic.PydanticUserError as error:
        raise UsageError(f"{annotation!r} can't be stored: use a type that pydantic can write as JSON") from error


def _hashable(annotation: Any) -> bool:
    """`Annotated` says that it is, whatever it holds."""
    try:
        hash(annotation)
    except TypeError:
        return False
    return True


ANY: Codec = _Unannotated(Any)
