"""JSON answers, and the one shape that every error takes."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from sagastream.schemas import errors

JSON = "application/json"

_STATUSES: dict[type, int] = {
    errors.UsageError: 400,
    errors.RunNotFound: 404,
    errors.NotDeployed: 404,
    errors.RunConflict: 409,
    errors.RunClosed: 409,
    errors.LimitExceeded: 413,
    errors.Refusal: 422,
    errors.SagastreamError: 503,
}


class Cause(msgspec.Struct, omit_defaults=True):
    type: str
    message: str
    code: str | None = None  # of a rejected intent
    repeat: bool = False  # an intent with this id was rejected earlier, and this is that answer again


class Problem(msgspec.Struct):
    error: Cause


class HttpProblem(HTTPException):
    """A request that is wrong as HTTP. Its type is the name of its status, such as `Forbidden`."""


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def refusal(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        cause = Cause(HTTPStatus(status).phrase.replace(" ", ""), _explain(error))
    elif isinstance(error, RequestValidationError):
        problems = (f"{each['loc'][1]}: {each['msg']}" for each in error.errors()[:5])
        status, cause = 422, Cause(errors.InvalidInput.__name__, "; ".join(problems))
    elif isinstance(error, errors.Rejected):
        status = 422 if error.code == "INVALID_INPUT" else 409
        cause = Cause(errors.Rejected.__name__, str(error), error.code, isinstance(error, errors.RejectedBefore))
    elif isinstance(error, errors.SagastreamError):
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        cause = Cause(type(error).__name__, str(error))
    else:  # its text could hold anything, a connection string included
        status, cause = 500, Cause("InternalError", f"{type(error).__name__} in the gateway; its log has the details")
    return Response(msgspec.json.encode(Problem(cause)), status, headers, JSON)


def _explain(error: HTTPException) -> str:
    if isinstance(error, HttpProblem):
        return error.detail
    return "no call has this method and path. /docs lists them; write a slash inside an id as %2F"
