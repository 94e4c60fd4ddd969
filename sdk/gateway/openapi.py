"""The OpenAPI document. FastAPI knows the paths and parameters; the bodies are msgspec's, and are added here."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from sagastream.gateway.answers import JSON, Problem

F = TypeVar("F", bound=Callable[..., Any])

_SHAPES: dict[str, tuple[Any, Any]] = {}  # by the name of the route's function, which is its operation's id


def shaped(*, takes: Any = None, gives: Any = None) -> Callable[[F], F]:
    """Names the types of a route's body and answer."""

    def note(function: F) -> F:
        _SHAPES[function.__name__] = (takes, gives)
        return function

    return note


def document(app: FastAPI) -> dict[str, Any]:
    kinds = [Problem, *(kind for pair in _SHAPES.values() for kind in pair if kind is not None)]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    content = {kind: {"content": {JSON: {"schema": schema}}} for kind, schema in zip(kinds, schemas, strict=True)}
    described = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    for methods in described["paths"].values():
        for operation in methods.values():
            takes, gives = _SHAPES[operation["operationId"]]
            if takes is not None:
                operation["requestBody"] = content[takes]
            responses = operation["responses"]
            responses.pop("422", None)
            for response in responses.values():
                response.update(content.get(gives, {}))
            responses["default"] = {"description": "An error, with its cause", **content[Problem]}
    described["components"] = {
        "schemas": components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    described["security"] = [{"token": []}, {}]
    return described
