"""Loads an app's entity files and compiles them."""

import os
import zlib
from pathlib import Path

from sagastream.processors.entities.language import actions, events
from sagastream.processors.entities.language.declarations import declare_state
from sagastream.processors.entities.language.files import Sources, read_sources
from sagastream.processors.entities.language.nodes import Report
from sagastream.processors.entities.language.program import Program
from sagastream.processors.entities.language.projections import compile_projections
from sagastream.processors.entities.language.queries import compile_query
from sagastream.processors.entities.language.sagas import compile_saga
from sagastream.processors.entities.model import Model
from sagastream.processors.entities.problems import CompileError

__all__ = ["CompileError", "load"]


def load(path: str | os.PathLike[str]) -> Model:
    """Compiles one file or a folder. Raises `CompileError`, with every error."""
    report = Report()
    sources = read_sources(Path(path), report)
    # Without the declarations of an unreadable file, the others would be full of false errors.
    model = _compile(sources) if sources.complete else None
    if model is None or report.errors:
        raise CompileError(sorted(report.errors))
    return model


def _compile(sources: Sources) -> Model:
    """The order is that in which an event's rules run: saga steps, then listeners, then projections."""
    program = Program(sources.report)
    for name, _, node in sources.section("state"):
        declare_state(program, name, node)
    for name, _, node in sources.section("sagas"):
        compile_saga(program, name, node)
    declared = {name: actions.declare_action(program, name, node) for name, _, node in sources.section("actions")}
    for name, keys in declared.items():
        actions.compile_action(program, program.actions[name], keys)
    for name, key, node in sources.section("events"):
        events.declare_event(program, name, key, node)
    events.compile_listeners(program, sources.listeners)
    tables = compile_projections(program, sources.section("projections"))
    queries = {name: compile_query(program, name, node, tables) for name, _, node in sources.section("queries")}
    program.usage.check()
    program.payloads.check()
    actions.check_inputs(program)
    events.warn_of_unemitted(program)
    for state in program.states.values():
        state.shape = zlib.crc32(repr((state.type, state.defaults, list(state.sagas))).encode())
    return Model(
        sources.app,
        program.states,
        program.actions,
        list({table.name: table for table in tables.values()}.values()),
        {name: query for name, query in queries.items() if query},
        sorted({*program.emitters, *(name for name, _, _ in sources.section("events"))}),
        sorted(sources.report.warnings),
        program.rules,
        program.starts,
    )
