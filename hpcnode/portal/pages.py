"""The pages' files. They hold no data, so they need no sign-in."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
NO_VENDOR_SCRIPTS = (
    "This installation lacks the scripts for charts, terminals and desktops. Install a built "
    "wheel, or reinstall where npm's registry or a mirror of it can be reached."
)


def has_vendor_scripts() -> bool:
    return (STATIC / "vendor" / "digest").exists()


async def _index(request: Request) -> Response:
    return FileResponse(STATIC / "index.html")


def page_routes() -> list[BaseRoute]:
    """They take every address, so they come last."""
    return [Mount("/static", StaticFiles(directory=STATIC)), Route("/{page:path}", _index)]
