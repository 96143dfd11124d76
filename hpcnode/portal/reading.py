"""From a request's URL and body to the arguments of a route's function."""

import hashlib
from collections.abc import Callable
from inspect import Parameter
from typing import IO, Any

import msgspec
import trio
from starlette.requests import Request

from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.experiments.parameters import TypedFloat
from hpcnode.model.text import printable, quoted
from hpcnode.model.units import rough_size
from hpcnode.portal import limits
from hpcnode.portal.errors import HttpError
from hpcnode.portal.route import PREFIX, Route, SpooledBody

_SEE_DOCUMENT = f"See {PREFIX}/openapi.json."


def url_arguments(route: Route, request: Request) -> dict[str, Any]:
    given = dict(request.path_params)
    in_query = route.url_parameters.keys() - given.keys()
    for name, text in request.query_params.multi_items():
        if name not in in_query:
            raise BadInput(f"{quoted(name)} is no parameter here.", suggest(name, in_query))
        if name in given:
            raise BadInput(f"{name} is given twice.", "Put commas between several values.")
        given[name] = text
    for name in in_query - given.keys():
        if route.url_parameters[name].default is Parameter.empty:
            raise BadInput(f"The parameter {name} is missing.", _SEE_DOCUMENT)
    arguments = {}
    for name, text in given.items():
        try:
            wanted = route.url_parameters[name].annotation
            arguments[name] = msgspec.convert(text, wanted, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"{name} is {quoted(text)}: {error}.", _SEE_DOCUMENT) from None
        # A script's unset variable must not turn the cancelling of a task into that of its job.
        if arguments[name] is None:
            raise BadInput(f"{name} is {quoted(text)}.", "Give it a value, or leave it out.")
    return arguments


async def _receive(request: Request, most: int, take: Callable[[bytes], object]) -> int:
    too_large = HttpError(
        413, f"The body is larger than the limit of {rough_size(most)}.", "Send less at a time."
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    size = 0
    with trio.move_on_after(limits.IDLE_SECONDS) as patience:
        async for chunk in request.stream():
            patience.deadline = trio.current_time() + limits.IDLE_SECONDS
            size += len(chunk)
            if size > most:
                raise too_large
            take(chunk)
        return size
    raise HttpError(408, "The body stopped coming.", "Send the request again.")


async def read_bytes(request: Request, most: int) -> bytes:
    chunks: list[bytes] = []
    await _receive(request, most, chunks.append)
    return b"".join(chunks)


async def read_upload(request: Request, file: IO[bytes]) -> SpooledBody:
    """The head's store names a file by its content, so all of it must have come first."""
    digest = hashlib.sha256()

    def take(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)

    try:
        size = await _receive(request, limits.UPLOAD_BYTES, take)
        file.flush()
    except OSError as error:
        cause = f"The portal cannot hold the upload: {error.strerror}."
        raise HttpError(507, cause, "Ask an administrator for room in its TMPDIR.") from None
    return SpooledBody(file, digest.hexdigest(), size)


def decode_body(data: bytes, wanted: Any) -> Any:
    """No body is as good as an empty object."""
    text = data.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"
    try:
        return msgspec.json.Decoder(wanted, float_hook=TypedFloat).decode(text)
    except (ValueError, RecursionError) as error:
        reason = printable(str(error)[:200])
        raise BadInput(f"The body cannot be read as JSON: {reason}.", _SEE_DOCUMENT) from None
