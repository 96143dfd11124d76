"""Each error as an HTTP status, and a JSON object with its cause and remedy."""

import msgspec
from starlette.responses import Response

from hpcnode.model import errors
from hpcnode.model.errors import HpcnodeError, code_of

_STATUS = {
    errors.BadInput: 400,
    errors.LoginNeeded: 401,
    errors.NotPermitted: 403,
    errors.NotFound: 404,
    errors.Refused: 409,
    errors.Unreachable: 503,
}


class Error(msgspec.Struct):
    """What went wrong, and what to do about it."""

    code: str
    cause: str
    remedy: str


class HttpError(errors.Refused):
    """A refusal of the portal's own, for which HTTP has a status."""

    def __init__(self, status: int, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.status = status


def status_of(error: HpcnodeError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), 500)


def error_object(error: HpcnodeError) -> Error:
    # A message may quote half of a surrogate pair, which JSON cannot hold.
    cause, remedy = (text.encode(errors="replace").decode() for text in (error.cause, error.remedy))
    return Error(code_of(error), cause, remedy)


def error_response(error: HpcnodeError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(msgspec.json.encode(error_object(error)), status, headers, "application/json")
