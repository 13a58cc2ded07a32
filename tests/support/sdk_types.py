"""Holds a request to the types of the official SDKs, strictly: no unknown field, no coercion."""

from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def request_type(path):
    if path.endswith("/messages"):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif path.endswith("/responses"):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    return Params


def conforms(value, kind):
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return conforms(value, args[0])
    if origin in (Union, UnionType):
        return any(conforms(value, option) for option in args)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in args)
    if hasattr(kind, "__value__"):
        return conforms(value, kind.__value__)
    if is_typeddict(kind):
        fields, required = _fields(kind)
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(conforms(item, fields[name]) for name, item in value.items())
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(conforms(item, args[1]) for item in value.values())
    if origin is not None and issubclass(origin, Iterable):
        return isinstance(value, list) and all(conforms(item, args[0]) for item in value)
    return kind in (Any, object) or type(value) is kind


@cache
def _fields(kind):
    fields = get_type_hints(kind, include_extras=True)
    return fields, {name for name, field in fields.items() if get_origin(field) is Required}
