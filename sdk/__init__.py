"""Sagas on Kafka: durable workflows with compensations, and entities with projections."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagastream.app import App as App
    from sagastream.async_client import AsyncClient as AsyncClient
    from sagastream.async_client import AsyncRunHandle as AsyncRunHandle
    from sagastream.async_client import connect_async as connect_async
    from sagastream.client import Client as Client
    from sagastream.client import RunHandle as RunHandle
    from sagastream.client import connect as connect
    from sagastream.processors.runs.builders import RESULT as RESULT
    from sagastream.processors.runs.context import Context as Context
    from sagastream.processors.runs.waits import Handle as Handle
    from sagastream.processors.workers.attempt import current as current
    from sagastream.schemas.entity_messages import Receipt as Receipt
    from sagastream.schemas.errors import ActionExpired as ActionExpired
    from sagastream.schemas.errors import ActionFailed as ActionFailed
    from sagastream.schemas.errors import ChildCancelled as ChildCancelled
    from sagastream.schemas.errors import ChildExpired as ChildExpired
    from sagastream.schemas.errors import ChildFailed as ChildFailed
    from sagastream.schemas.errors import Failure as Failure
    from sagastream.schemas.errors import InvalidInput as InvalidInput
    from sagastream.schemas.errors import LimitExceeded as LimitExceeded
    from sagastream.schemas.errors import NotDeployed as NotDeployed
    from sagastream.schemas.errors import PermanentError as PermanentError
    from sagastream.schemas.errors import Rejected as Rejected
    from sagastream.schemas.errors import RejectedBefore as RejectedBefore
    from sagastream.schemas.errors import ResultTimeout as ResultTimeout
    from sagastream.schemas.errors import RunCancelled as RunCancelled
    from sagastream.schemas.errors import RunClosed as RunClosed
    from sagastream.schemas.errors import RunConflict as RunConflict
    from sagastream.schemas.errors import RunExpired as RunExpired
    from sagastream.schemas.errors import RunFailed as RunFailed
    from sagastream.schemas.errors import RunNotFound as RunNotFound
    from sagastream.schemas.errors import SagastreamError as SagastreamError
    from sagastream.schemas.errors import SignalTimeout as SignalTimeout
    from sagastream.schemas.errors import Unavailable as Unavailable
    from sagastream.schemas.errors import UsageError as UsageError
    from sagastream.schemas.events import Event as Event
    from sagastream.schemas.runs import HistoryEntry as HistoryEntry
    from sagastream.schemas.runs import RunInfo as RunInfo
    from sagastream.schemas.runs import RunSummary as RunSummary
else:
    # Loaded on first use, so that `sagastream --help` doesn't wait for pydantic or Kafka.
    _NAMES = {
        "app": "App",
        "async_client": "AsyncClient AsyncRunHandle connect_async",
        "client": "Client RunHandle connect",
        "processors.runs.builders": "RESULT",
        "processors.runs.context": "Context",
        "processors.runs.waits": "Handle",
        "processors.workers.attempt": "current",
        "schemas.entity_messages": "Receipt",
        "schemas.errors": """
            ActionExpired ActionFailed ChildCancelled ChildExpired ChildFailed Failure InvalidInput LimitExceeded
            NotDeployed PermanentError Rejected RejectedBefore ResultTimeout RunCancelled RunClosed RunConflict
            RunExpired RunFailed RunNotFound SagastreamError SignalTimeout Unavailable UsageError
        """,
        "schemas.events": "Event",
        "schemas.runs": "HistoryEntry RunInfo RunSummary",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'sagastream' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"sagastream.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
