"""Reading the warehouse: lists of runs, rows and declared queries."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from sagastream.operations.effects import Operation, ask
from sagastream.operations.fields import mapping, payload
from sagastream.operations.starts import resolve_workflow
from sagastream.schemas.entity_messages import BindQuery
from sagastream.schemas.limits import TagValue, check_name, tag_texts
from sagastream.schemas.messages import Describe
from sagastream.schemas.runs import RunSummary
from sagastream.schemas.tables import RUNS, SAGAS, Select, Table
from sagastream.session import Session

if TYPE_CHECKING:
    from sagastream.processors.downstream.warehouses.queries import Queries

T = TypeVar("T")


def tables(session: Session) -> Operation[list[Table]]:
    """A client without the app's code asks a pod."""
    if session.catalog is not None:
        return session.catalog.tables
    return msgspec.json.decode((yield from ask(session, session.name, Describe())), type=list[Table])


def read(session: Session, query: Callable[["Queries"], T], table: str = RUNS.name) -> Operation[T]:
    built_in = session.catalog is None and table in (RUNS.name, SAGAS.name)  # these need no pod
    known = [RUNS, SAGAS] if built_in else (yield from tables(session))
    found: T = yield lambda: query(session.queries(known))
    return found


def select(session: Session, wanted: Select) -> Operation[list[dict[str, Any]]]:
    return read(session, lambda queries: queries.select(wanted), wanted.table)


def runs(
    session: Session,
    *,
    workflow: Callable[..., Any] | str | None = None,
    tags: Mapping[str, TagValue] | None = None,
    **filters: Any,
) -> Operation[list[RunSummary]]:
    name = None if workflow is None else resolve_workflow(session, workflow, None)[0]
    texts = tag_texts(mapping("tags", tags)) or None
    return read(session, lambda queries: queries.runs(workflow=name, tags=texts, **filters))


def query(session: Session, name: str, params: Mapping[str, object]) -> Operation[list[dict[str, Any]]]:
    check_name(session.settings, "a query's name", name)
    if session.catalog is not None:
        wanted = session.catalog.entities.select(name, params)
    else:
        each = {key: payload(session.settings, f"the parameter {key}", value) for key, value in params.items()}
        request = BindQuery(name, payload(session.settings, "the parameters", each, msgspec.json.encode))
        wanted = msgspec.json.decode((yield from ask(session, name, request)), type=Select)
    return (yield from select(session, wanted))
