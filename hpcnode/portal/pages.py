"""The pages' files. They hold no data, so they need no sign-in."""

import hashlib
from functools import cache, partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

NO_VENDOR_SCRIPTS = (
    "This installation lacks the scripts for charts, terminals and desktops. Install a built "
    "wheel, or reinstall where npm's registry or a mirror of it can be reached."
)
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
_TYPES |= {".svg": "image/svg+xml", ".png": "image/png"}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Content and ETag. They are read once, since without root they may be out of reach."""
    folder = Path(__file__).with_name("static")
    paths = (path for path in folder.rglob("*") if path.is_file())
    found = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    return {name: (data, f'"{hashlib.sha256(data).hexdigest()}"') for name, data in found.items()}


def has_vendor_scripts() -> bool:
    return "vendor/digest" in _files()


async def _send_file(request: Request, name: str = "") -> Response:
    name = name or request.path_params["name"]
    if name not in _files():
        raise HTTPException(404)
    data, tag = _files()[name]
    if tag in request.headers.get("if-none-match", ""):
        return Response(None, 304, {"ETag": tag})
    return Response(data, 200, {"ETag": tag}, _TYPES.get(Path(name).suffix, "text/plain"))


def page_routes() -> list[BaseRoute]:
    """They take every address, so they come last."""
    index = partial(_send_file, name="index.html")
    return [Route("/static/{name:path}", _send_file), Route("/{page:path}", index)]
