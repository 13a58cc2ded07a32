"""JSON Schemas in the shapes that providers accept. Arguments and reports are still checked against the originals."""

import json
from typing import Any

from relevo.models.encoding import Json

ALTERNATIVES = ("anyOf", "oneOf", "allOf")
ENFORCED = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
}
NOTES = {"title", "description"}


def as_one_object(schema: Json) -> Json:
    """Anthropic and OpenAI refuse alternatives at the top of a tool's schema, so their properties are pooled."""
    if not any(word in schema for word in ALTERNATIVES):
        return schema
    shapes: dict[str, list[Any]] = {}
    required: list[str] = []

    def pool(part: Any, binds: bool, followed: tuple[str, ...]) -> None:
        if not isinstance(part, dict):
            return
        if isinstance(address := part.get("$ref"), str) and address not in followed:
            pool(_referred(schema, address), binds, (*followed, address))
        for name, shape in (part.get("properties") or {}).items():
            if shape not in shapes.setdefault(name, []):
                shapes[name].append(shape)
        required.extend(part.get("required") or () if binds else ())
        for word in ALTERNATIVES:
            for each in part.get(word) or ():
                pool(each, binds and word == "allOf", followed)

    pool(schema, True, ())
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in shapes.items()}
    rest = {word: value for word, value in schema.items() if word not in ALTERNATIVES}
    return rest | {"type": "object", "properties": properties, "required": list(dict.fromkeys(required))}


def _referred(schema: Any, address: str) -> Any:
    for name in address.split("/")[1:]:
        schema = schema.get(name) if isinstance(schema, dict) else None
    return schema


def with_free_objects_as_text(schema: Json) -> Json:
    """Gemini's own API refuses an object with no properties, so it is asked for that object as JSON in a string."""

    def changed(part: Any) -> Any:
        if _is_free_object(part):
            return {"type": "string", "description": f"{part.get('description', '')} (a JSON object, as text)".strip()}
        return with_free_objects_as_text(part) if isinstance(part, dict) else part

    if isinstance(properties := schema.get("properties"), dict):
        return schema | {"properties": {name: changed(part) for name, part in properties.items()}}
    return schema | {"items": changed(schema["items"])} if "items" in schema else schema


def with_free_objects_read(value: Any, schema: Any) -> Any:
    """Arguments that were written for `with_free_objects_as_text(schema)`, as `schema` has them."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, dict):
        known = schema.get("properties") or {}
        return {name: with_free_objects_read(each, known.get(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [with_free_objects_read(each, schema.get("items")) for each in value]
    try:
        return json.loads(value) if isinstance(value, str) and _is_free_object(schema) else value
    except (ValueError, RecursionError):
        return value  # the tool says what is wrong with it


def _is_free_object(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "object" and not part.get("properties")


def enforceable(schema: Json) -> Json | None:
    """The schema for a provider's structured output, if every value that fits that fits this one."""
    if schema.get("type") != "object":
        return None
    try:
        return _closed({word: value for word, value in schema.items() if word != "$schema"})
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _closed(part: Json) -> Json:
    if part.keys() - ENFORCED - NOTES or not part.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        raise ValueError
    closed = dict(part)
    if "object" in part.get("type", ()):
        fields = part.get("properties")
        if not fields or set(fields) != set(part.get("required", ())) or part.get("additionalProperties"):
            raise ValueError
        closed["additionalProperties"] = False
    if "array" in part.get("type", ()):
        closed["items"] = _closed(part.get("items", {}))
    if "anyOf" in part:
        closed["anyOf"] = [_closed(each) for each in part["anyOf"]]
    for word in part.keys() & {"properties", "$defs"}:
        closed[word] = {name: _closed(each) for name, each in part[word].items()}
    return closed
