"""The OpenAPI document, made from the structs that the handlers read and write."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi
from msgspec import Struct

from sendonce import templates
from sendonce.web import problems
from sendonce.web.api.examples import EXAMPLES

_schemas: dict[str, Any] = {}


class Refused(Struct):
    """An RFC 9457 problem document. Programs read `code`. `errors` are a template's faults."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    errors: list[templates.Problem] = []


def described(
    returns: object = None,
    *,
    status: int = 200,
    query: Sequence[type[Struct]] = (),
    body: object = None,
    errors: Sequence[int] = (),
    media_type: str = "application/json",
) -> dict[str, Any]:
    """A route's arguments. `errors` are those beyond what every route may answer."""
    responses: dict[int, Any] = {code: _refusal(code) for code in errors}
    extra: dict[str, Any] = {}
    if returns:
        responses[status] = {"content": {media_type: {"schema": _schema(returns)}}}
    if query:
        extra["parameters"] = [parameter for kind in query for parameter in _parameters(kind)]
    if body:
        content = {"application/json": {"schema": _schema(body)}}
        extra["requestBody"] = {"required": True, "content": content}
        responses[413] = _refusal(413)
    return {
        "status_code": status if returns else 204,
        "response_class": Response,
        "responses": responses,
        "openapi_extra": extra,
    }


def build(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    for path in document["paths"].values():
        for operation in path.values():
            responses = operation["responses"]
            # FastAPI adds a 422 of its own, which we answer as a 400.
            if problems.MEDIA_TYPE not in responses.get("422", {}).get("content", ()):
                responses.pop("422", None)
            in_path = any(each["in"] == "path" for each in operation.get("parameters", ()))
            for code in (400, 401, 403, 503, *([404] if in_path else [])):
                responses[str(code)] = _refusal(code)
            operation["responses"] = dict(sorted(responses.items()))
    examples = {name: {"examples": [example]} for name, example in EXAMPLES.items()}
    document["components"]["schemas"] = {
        name: schema | examples.get(name, {}) for name, schema in sorted(_schemas.items())
    }
    return document


def _refusal(code: int) -> dict[str, Any]:
    content = {problems.MEDIA_TYPE: {"schema": _schema(Refused)}}
    return {"description": HTTPStatus(code).phrase, "content": content}


def _schema(kind: object) -> dict[str, Any]:
    if kind is bytes:
        return {"type": "string", "format": "binary"}
    [schema], named = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}"
    )
    for name, definition in named.items():
        assert _schemas.setdefault(name, definition) == definition, f"two structs are named {name}"
    return schema


def _parameters(kind: type[Struct]) -> Iterator[dict[str, Any]]:
    _, named = msgspec.json.schema_components([kind])
    for name, field in named[kind.__name__]["properties"].items():
        # In a query, null is a parameter that is left out.
        schema = field["anyOf"][0] if "anyOf" in field else field
        if reference := schema.get("$ref"):
            schema = {"type": "string", "enum": named[reference.rpartition("/")[2]]["enum"]}
        yield {"name": name, "in": "query", "schema": schema}
