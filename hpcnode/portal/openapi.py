"""The OpenAPI document, from the routes' declarations."""

import inspect
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin

import msgspec

from hpcnode.portal.answers import Download, EventStream, ListPage
from hpcnode.portal.credentials import CSRF_HEADER
from hpcnode.portal.errors import Error
from hpcnode.portal.route import PREFIX, Route, RouteTrait, Shown
from hpcnode.portal.routes import ROUTES
from hpcnode.version import VERSION

Json = dict[str, Any]

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_EVENT_FIELDS = {name: {"type": "string"} for name in ("event", "id", "data")}
_EVENTS = {"text/event-stream": {"schema": {"type": "object", "properties": _EVENT_FIELDS}}}
_LINK = {"description": 'The next page, as `<URL>; rel="next"`.', "schema": {"type": "string"}}
_ERROR_STATUSES = ("400", "401", "403", "404", "409", "4XX", "5XX")


class _Schemas:
    """msgspec names the shared types only if given all at once, so these are filled last."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, Json]] = []

    def of(self, annotation: Any) -> Json:
        self._wanted.append((annotation, {}))
        return self._wanted[-1][1]

    def as_json(self, annotation: Any) -> Json:
        return {"application/json": {"schema": self.of(annotation)}}

    def fill(self) -> Json:
        types = [annotation for annotation, _ in self._wanted]
        made, shared = msgspec.json.schema_components(
            types, ref_template="#/components/schemas/{name}"
        )
        for (_, schema), content in zip(self._wanted, made, strict=True):
            schema.update(content)
        return shared


def _shown(annotation: Any) -> Any:
    marks = annotation.__metadata__ if get_origin(annotation) is Annotated else ()
    return next((mark.type for mark in marks if isinstance(mark, Shown)), annotation)


def _parameters(route: Route, schemas: _Schemas) -> list[Json]:
    found: list[Json] = []
    for name, parameter in route.url_parameters.items():
        # A URL cannot say null. It leaves the parameter out.
        wanted = get_args(parameter.annotation)[0] if parameter.default is None else None
        is_required = parameter.default is inspect.Parameter.empty
        found.append(
            {
                "name": name,
                "in": "path" if f"{{{name}}}" in route.path else "query",
                "required": is_required,
                "schema": schemas.of(wanted or parameter.annotation),
            }
        )
    if route.is_repeatable:
        found.append(_header("Idempotency-Key", "A repeat within an hour is answered, not done."))
    if route.path == "/events":
        found.append(_header("Last-Event-ID", "Go on after this event."))
    return found


def _header(name: str, description: str) -> Json:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}


def _success(route: Route, schemas: _Schemas) -> Json:
    given = _shown(route.signature.return_annotation)
    if given is None:
        return {"204": {"description": "Done."}}
    answer: Json = {"description": "The answer."}
    if given in (Download, EventStream):
        answer["content"] = _BYTES if given is Download else _EVENTS
    elif get_origin(given) is ListPage:
        answer["content"] = schemas.as_json(GenericAlias(list, get_args(given)))
        answer["headers"] = {"Link": _LINK}
    else:
        answer["content"] = schemas.as_json(given)
    return {str(route.status): answer}


def _operation(route: Route, tag: str, schemas: _Schemas) -> Json:
    refusals = {status: {"$ref": "#/components/responses/Error"} for status in _ERROR_STATUSES}
    operation: Json = {
        "operationId": route.run.__name__,
        "summary": route.summary,
        "tags": [tag],
        "parameters": _parameters(route, schemas),
        "responses": _success(route, schemas) | refusals,
    }
    taken = route.signature.parameters
    if "body" in taken:
        operation["requestBody"] = {"content": schemas.as_json(_shown(taken["body"].annotation))}
    elif "data" in taken or "upload" in taken:
        operation["requestBody"] = {"content": _BYTES, "required": True}
    if RouteTrait.OPEN in route.traits:
        operation["security"] = []
    return operation


def document(cookie_name: str) -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for tag, routes in ROUTES.items():
        for route in routes:
            operations = paths.setdefault(PREFIX + route.path, {})
            operations[route.method.lower()] = _operation(route, tag, schemas)
    error = {"description": "A refusal or a fault.", "content": schemas.as_json(Error)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "hpcnode", "version": VERSION},
        "tags": [{"name": tag} for tag in ROUTES],
        "paths": paths,
        "security": [{"key": []}, {"cookie": [], "csrf": []}],
        "components": {
            "responses": {"Error": error},
            "schemas": schemas.fill(),
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "cookie": {"type": "apiKey", "in": "cookie", "name": cookie_name},
                "csrf": {"type": "apiKey", "in": "header", "name": CSRF_HEADER},
            },
        },
    }
