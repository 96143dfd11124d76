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
    """What went wrong, and what to do about it. `queued` has the jobs of a batch before that."""

    code: str
    cause: str
    remedy: str
    queued: list[int] | msgspec.UnsetType = msgspec.UNSET


class HttpError(errors.Refused):
    """A refusal of the portal's own, for which HTTP has a status."""

    def __init__(self, status: int, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.status = status


class PartlyQueued(HpcnodeError):
    def __init__(self, refusal: HpcnodeError, queued: list[int]) -> None:
        outcome = f"The {len(queued):,} before it are queued, and none after it."
        super().__init__(refusal.cause, f"{refusal.remedy} {outcome}".strip())
        self.refusal, self.queued = refusal, queued


def status_of(error: HpcnodeError) -> int:
    if isinstance(error, PartlyQueued):
        return status_of(error.refusal)
    if isinstance(error, HttpError):
        return error.status
    return next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), 500)


def error_object(error: HpcnodeError) -> Error:
    # A message may quote half of a surrogate pair, which JSON cannot hold.
    cause, remedy = (text.encode(errors="replace").decode() for text in (error.cause, error.remedy))
    if isinstance(error, PartlyQueued):
        return Error(code_of(error.refusal), cause, remedy, error.queued)
    return Error(code_of(error), cause, remedy)


def error_response(error: HpcnodeError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(msgspec.json.encode(error_object(error)), status, headers, "application/json")
