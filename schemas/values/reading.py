"""JSON to values. Validators that handle notes or exact decimals are slower, so only JSON that needs them gets them."""

import contextlib
import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from pydantic_core import SchemaValidator, ValidationError, core_schema

from sagastream.schemas.values import subclasses
from sagastream.schemas.values.notes import NOTE, SIGN, VALUE, note_on, ordinary, without_notes, without_notes_at
from sagastream.schemas.values.sets import STABLE
from sagastream.schemas.values.trees import Schema, Tree, assigned_fields, members_of, validator

_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE]")  # to allow for the text's start as well would make it far slower
_SUBCLASS = b'"subclass"'
_ANYTHING: Any = {"type": "any"}
_BOOL_NOTE = core_schema.dict_schema(values_schema=core_schema.literal_schema(["bool"]), min_length=1)


class Reader:
    def __init__(self, tree: Tree, part: Schema, decode_as: Callable[[Any, bytes], Any]) -> None:
        self._tree, self._part, self._decode_as = tree, part, decode_as
        self._decimals = "decimal" in tree.kinds
        self._validators: dict[tuple[bool, bool, bool], SchemaValidator] = {}
        self.validator = self._validator(notes=False, exact=False)

    def read(self, data: bytes) -> Any:
        exact = self._decimals and _FRACTION.search(b"[" + data) is not None
        if 36 in data and SIGN in data:  # one byte, the dollar, is found far faster than several
            return self._read_noted(data, exact)
        if exact:
            return self._read(data, notes=False, exact=True)
        return self.validator.validate_json(data, by_alias=True, by_name=True)

    def _read_noted(self, data: bytes, exact: bool) -> Any:
        """A part that was written under another annotation, as a signal is, may have notes that this one can't use."""
        try:
            return self._read(data, notes=True, exact=exact)
        except ValidationError as error:
            fewer = without_notes_at(data, [each["loc"] for each in error.errors()])
            if fewer is None:
                self._read(ordinary(data), notes=False, exact=exact)  # whose error has the plainer path
                raise
        return self.read(fewer)

    def _read(self, data: bytes, *, notes: bool, exact: bool) -> Any:
        validate = self._validator(notes=notes, exact=exact, subclassed=notes and _SUBCLASS in data).validate_json
        return validate(data, by_alias=True, by_name=True, context=_fractions(data) if exact else None)

    def _validator(self, *, notes: bool, exact: bool, subclassed: bool = False) -> SchemaValidator:
        if (key := (notes, exact, subclassed)) not in self._validators:
            heeding = self._heeding_subclasses if subclassed else self._heeding_notes
            changes = [heeding] * notes + [_stable] + [partial(_exact, strict=self._tree.strict)] * exact
            self._validators[key] = validator(self._tree.built(self._part, *changes))
        return self._validators[key]

    def _heeding_subclasses(self, schema: Schema) -> Any:
        usual = self._heeding_notes(schema)
        if schema["type"] not in subclasses.KINDS:
            return usual
        restored = _after(lambda read: subclasses.restore(read[0][VALUE], read[0][NOTE]["subclass"]), _wrapper(usual))
        return _by_note(lambda note: "subclass" in note, usual, {True: restored})

    def _heeding_notes(self, schema: Schema) -> Any:
        kind = schema["type"]
        if kind == "any":
            return _after(without_notes, schema)
        if kind in ("dict", "ordered-dict", "typed-dict"):
            return _after(_drop_note, schema)
        if kind == "int":
            truth = _after(lambda read: bool(read[0][VALUE]), _wrapper(schema, _BOOL_NOTE))
            return core_schema.union_schema([_unnamed(schema), truth], mode="left_to_right", ref=schema.get("ref"))
        if kind == "model-fields":
            note = core_schema.model_field(core_schema.with_default_schema(_ANYTHING, default=None))
            return _after(_mark_unset, {**schema, "fields": {**schema["fields"], NOTE: note}})
        if kind == "model" and schema.get("custom_init"):
            return core_schema.no_info_wrap_validator_function(_through_init, schema, ref=schema.pop("ref", None))
        if kind == "dataclass" and (assigned := assigned_fields(schema["cls"])):
            return _by_note(lambda note: "assigned" in note, schema, {True: self._assigning(schema, assigned)})
        if _reads_moments(schema):
            placed = _after(lambda read: _placed(read[0][VALUE], read[0][NOTE]), _wrapper(schema))
            return _by_note(lambda note: "zone" in note or "fold" in note, schema, {True: placed}, moments=True)
        if kind in ("function-before", "function-wrap", "function-plain") and not callable(schema["function"]):
            return _unaware(schema)  # a serializer's schema has the same types, but holds its function bare
        if members := members_of(schema):
            named: dict[Any, Any] = {}
            for name, member in members.items():
                named["member", name] = _after(lambda read: read[0][VALUE], _wrapper(member))
                named["class", name] = member

            def choose(note: dict[str, Any]) -> Any:
                return next(((key, note[key]) for key in ("member", "class") if (key, note.get(key)) in named), False)

            return _by_note(choose, schema, named)
        return schema

    def _assigning(self, schema: Schema, assigned: dict[str, Any]) -> Any:
        """The stored fields are set last, since `__post_init__` would make them anew."""

        def assign(written: dict[str, Any], read: Callable[[str], Any]) -> Any:
            stored = {name: written.pop(name) for name in written.pop(NOTE)["assigned"] if name in assigned}
            value = read(json.dumps(written))
            for name, each in stored.items():
                try:
                    object.__setattr__(value, name, self._decode_as(assigned[name], json.dumps(each).encode()))
                except ValueError as error:  # which would be taken for a note that has no use here
                    raise TypeError(f"{name}: {error}") from None
            return value

        # A validator function is given Python objects, which pydantic reads by other rules than JSON.
        return core_schema.no_info_wrap_validator_function(assign, core_schema.json_schema(_unnamed(schema)))


def _unnamed(schema: Schema) -> Any:
    return {key: part for key, part in schema.items() if key != "ref"}


def _after(function: Callable[[Any], Any], schema: Any) -> Any:
    return core_schema.no_info_after_validator_function(function, _unnamed(schema), ref=schema.get("ref"))


def _wrapper(schema: Schema, note: Any = _ANYTHING) -> Any:
    """Unlike a TypedDict, a model's fields take the settings of the model that they stand in."""
    fields = {VALUE: core_schema.model_field(_unnamed(schema)), NOTE: core_schema.model_field(note)}
    return core_schema.model_fields_schema(fields, extra_behavior="ignore")


def _by_note(choose: Callable[[dict[str, Any]], Any], usual: Schema, others: dict[Any, Any], **metadata: bool) -> Any:
    """Reads by the schema that the note calls for, or by the usual one."""
    tags = {key: f"note {number}" for number, key in enumerate(others)}
    return core_schema.tagged_union_schema(
        {"usual": _unnamed(usual)} | {tags[key]: schema for key, schema in others.items()},
        lambda written: tags.get(choose(note_on(written)), "usual"),
        ref=usual.get("ref"),
        metadata=metadata,
    )


def _drop_note(read: dict[Any, Any]) -> dict[Any, Any]:
    if NOTE in read and VALUE in read:
        raise ValueError("this is a wrapped value, not an object")
    read.pop(NOTE, None)
    return read


def _mark_unset(read: tuple[dict[str, Any], Any, set[str]]) -> Any:
    """pydantic makes a model from its fields, its extra fields and the names of those that were set."""
    fields, _, given = read
    if note := fields.pop(NOTE):
        given.difference_update(note.get("unset", ()), (NOTE,))
    return read


def _unaware(schema: Schema) -> Schema:
    """A user's validator that comes before a model's own, or in its place, is given the fields without the note."""
    function = schema["function"]["function"]

    def validate(written: Any, *rest: Any) -> Any:
        if not (note := note_on(written)) or VALUE in written:
            return function(written, *rest)

        def renoted(made: Any) -> Any:
            return made | {NOTE: note} if type(made) is dict else made

        fields = {key: each for key, each in written.items() if key != NOTE}
        if schema["type"] == "function-wrap":
            return function(fields, lambda made, *place: rest[0](renoted(made), *place), *rest[1:])
        return renoted(function(fields, *rest)) if schema["type"] == "function-before" else function(fields, *rest)

    return {**schema, "function": {**schema["function"], "function": validate}}


def _through_init(written: Any, read: Callable[[Any], Any]) -> Any:
    """A model's own `__init__` validates by the model's own schema, which knows no notes."""
    model = read(without_notes(written))
    model.model_fields_set.difference_update(note_on(written).get("unset", ()))
    return model


def _reads_moments(schema: Schema) -> bool:
    """Users' validators that come before a datetime's own expect its text, so they go inside the wrapper too."""
    if schema["type"] not in ("function-before", "function-wrap") or "schema" not in schema:
        return bool(schema["type"] == "datetime")
    while "schema" in schema and schema["type"] not in ("model", "dataclass"):
        schema = schema["schema"]
    return "moments" in (schema.get("metadata") or ())


def _placed(moment: datetime, note: dict[str, Any]) -> datetime:
    if "zone" not in note:
        return moment.replace(fold=1)
    zone, offset = ZoneInfo(note["zone"]), moment.utcoffset() or timedelta()
    for fold in (0, 1):  # by the clock's face, since a time that a clock change skips wouldn't survive a conversion
        local = moment.replace(tzinfo=zone, fold=fold)
        if abs((local.utcoffset() or timedelta()) - offset) < timedelta(minutes=1):  # JSON's offsets have no seconds
            return local
    return moment.astimezone(zone)  # the zone's rules have changed since


def _stable(schema: Schema) -> Any:
    return _after(STABLE[schema["type"]], schema) if schema["type"] in STABLE else schema


def _exact(schema: Schema, strict: bool) -> Any:
    """pydantic reads a bare JSON fraction as a float, even for a `Decimal`. This gives it the digits back."""
    if schema["type"] != "decimal":
        return schema
    bare = core_schema.with_info_before_validator_function(_as_written, _unnamed(schema))
    choices = {"fraction": bare, "decimal": _unnamed(schema)}
    if not strict:
        return {**bare, **({"ref": schema["ref"]} if "ref" in schema else {})}
    return core_schema.tagged_union_schema(  # a strict decimal takes text from JSON, but not from a function
        choices, lambda written: "fraction" if type(written) is float else "decimal", ref=schema.get("ref")
    )


def _as_written(value: Any, info: core_schema.ValidationInfo) -> Any:
    if type(value) is not float:
        return value
    written = {Decimal(text) for text in (info.context or {}).get(value, ())}
    if len(written) > 1:
        raise ValueError("write this decimal as a string, since it differs from another only past the 15th digit")
    return written.pop() if written else value


def _fractions(data: bytes) -> dict[float, set[str]]:
    """The ways in which each float is written in a document."""
    written: dict[float, set[str]] = {}
    with contextlib.suppress(ValueError, RecursionError):  # the validator explains what is wrong
        msgspec.json.Decoder(float_hook=lambda text: written.setdefault(float(text), set()).add(text)).decode(data)
    return written
