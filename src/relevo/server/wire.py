"""Reading and writing JSON with msgspec, and describing the same types in the OpenAPI document."""

import codecs
from typing import Any, TypeVar

import msgspec
from fastapi import HTTPException, Request, Response

from relevo.domain.errors import UsageError
from relevo.domain.text import clean, line
from relevo.server.bodies import Problem

MOST_BODY_BYTES = 8_000_000
ERRORS = {
    400: "The request is malformed, or does not fit the run as it stands.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin is foreign, or the request asks for more than the server was given.",
    404: "There is no such thing in the server's workspaces.",
    409: "The workspace or the provider does not allow it now.",
    413: f"The body is over {MOST_BODY_BYTES:,} bytes. Put long texts in files of the workspace, and name them.",
    503: "The ledger cannot be reached.",
}

T = TypeVar("T")
_described: list[Any] = []  # every type that a route takes or gives


async def read(request: Request, shape: type[T]) -> T:
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise HTTPException(413, ERRORS[413])
    data = bytearray()
    async for chunk in request.stream():  # a chunked body states no length
        data += chunk
        if len(data) > MOST_BODY_BYTES:
            raise HTTPException(413, ERRORS[413])
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8).strip() or b"{}", type=shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"The body is not as /openapi.json describes it: {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"The body is not valid JSON in UTF-8: {error}") from None


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return reply(Problem(line(clean(detail), 1000)), status, headers)


def paged(request: Request, items: list[T], limit: int, **cursor: object) -> Response:
    """A full page links to the next, which `cursor` selects."""
    if len(items) < limit:
        return reply(items)
    following = request.url.include_query_params(**cursor)
    return reply(items, headers={"Link": f'<{following.path}?{following.query}>; rel="next"'})


def route(gives: Any = None, takes: Any = None, status: int = 200, *, public: bool = False) -> dict[str, Any]:
    """The arguments of a route's decorator that describe it."""
    responses: dict[int, dict[str, Any]] = {status: {"description": "Done.", **(_content(gives) if gives else {})}}
    responses |= {code: {"description": meaning, **_content(Problem)} for code, meaning in ERRORS.items()}
    extra: dict[str, Any] = {"security": []} if public else {}
    if takes:
        required = any(field.required for field in msgspec.structs.fields(takes))
        extra["requestBody"] = {"required": required, **_content(takes)}
    return {"status_code": status, "responses": responses, "openapi_extra": extra, "response_class": Response}


def completed(document: dict[str, Any]) -> dict[str, Any]:
    """FastAPI's document with the schemas of our types, and without its own error, which is never sent."""
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
    bearer = {"type": "http", "scheme": "bearer"}
    components = {"schemas": _schemas(_described)[1], "securitySchemes": {"token": bearer}}
    return document | {"components": components, "security": [{"token": []}]}


def _content(shape: Any) -> dict[str, Any]:
    if shape not in _described:
        _described.append(shape)
    return {"content": {"application/json": {"schema": _schemas([shape])[0][0]}}}


def _schemas(shapes: list[Any]) -> tuple[tuple[dict[str, Any], ...], dict[str, Any]]:
    return msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
