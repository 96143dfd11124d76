"""The web application: the API's routes, the sign-in links and the pages, inside the guards."""

from functools import cache, partial
from typing import Any

import msgspec
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from hpcnode.model.errors import NotFound
from hpcnode.portal import openapi
from hpcnode.portal.api import keys
from hpcnode.portal.endpoints import Endpoint
from hpcnode.portal.errors import HttpError, error_response
from hpcnode.portal.guards import Guards
from hpcnode.portal.pages import page_routes
from hpcnode.portal.route import PREFIX
from hpcnode.portal.routes import ROUTES, SOCKETS
from hpcnode.portal.sockets import socket_route
from hpcnode.portal.state import Portal

_VERSION = PREFIX.removeprefix("/api")


def _only(method: str, path: str, endpoint: Any) -> routing.Route:
    """Starlette would serve HEAD as GET, and so spend a link or open an endless stream."""
    route = routing.Route(path, endpoint, methods=[method])
    route.methods = {method}
    return route


async def _no_route(api: list[routing.BaseRoute], request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    remedy = f"{PREFIX}/openapi.json lists the routes."
    if error.status_code == 404:
        return error_response(NotFound("Nothing is at this address.", remedy))
    response = error_response(HttpError(error.status_code, f"{error.detail}.", remedy))
    response.headers.update(error.headers or {})
    # Starlette names only the methods of the first route with that path.
    alike = [each for each in api if each.matches(request.scope)[0] is routing.Match.PARTIAL]
    if methods := {method for each in alike for method in getattr(each, "methods", ())}:
        response.headers["Allow"] = ", ".join(sorted(methods))
    return response


def make_app(portal: Portal) -> ASGIApp:
    @cache
    def document() -> bytes:
        return msgspec.json.encode(openapi.document(portal.cookie.name))

    async def send_document(request: Request) -> Response:
        return Response(document(), media_type="application/json")

    declared = [route for routes in ROUTES.values() for route in routes]
    api: list[routing.BaseRoute] = [
        routing.Route(f"{_VERSION}/openapi.json", send_document),
        *(_only(each.method, _VERSION + each.path, Endpoint(portal, each)) for each in declared),
        *(socket_route(portal, _VERSION + path, handler) for path, handler in SOCKETS.items()),
    ]
    routes = [
        routing.Mount("/api", routing.Router(api, redirect_slashes=False)),
        _only("GET", "/sign-in/{secret}", partial(keys.follow_link, portal)),
        *page_routes(),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: partial(_no_route, api)})
    return Guards(app, portal.url)
