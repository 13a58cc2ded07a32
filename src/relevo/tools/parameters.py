"""A function's parameters as a JSON Schema, and a model's arguments as that function's values."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from relevo.domain.errors import ToolError, UsageError
from relevo.domain.text import clean, line
from relevo.tools.context import ToolContext

Schema = dict[str, Any]


def decode(arguments: str) -> dict[str, Any]:
    """The JSON object that a model wrote. The standard parser is used because it takes half a surrogate pair."""
    try:
        value = _cleaned(_DECODER.decode(arguments.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({line(str(error))}). Send them again, whole.") from None
    if not isinstance(value, dict):
        raise ToolError("The arguments must be one JSON object.")
    return value


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.schema: Schema = {"type": "object", "properties": {}}
        self.context_name: str | None = None
        self._converters: dict[str, Callable[[Any], Any]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        self._never_null: set[str] = set()
        try:
            hints = get_type_hints(function, include_extras=True)
            for parameter in inspect.signature(function).parameters.values():
                self._add(parameter, hints.get(parameter.name, Any))
        except (NameError, TypeError) as error:
            raise UsageError(f"{function.__name__} cannot be a tool: {line(str(error))}") from None

    def convert(self, given: dict[str, Any]) -> dict[str, Any]:
        if unknown := given.keys() - self._converters.keys():
            known = ", ".join(self._converters) or "none"
            raise ToolError(f"Unknown argument: {line(', '.join(sorted(unknown)))}. This tool takes: {known}.")
        if missing := [name for name in self.schema.get("required", ()) if name not in given]:
            raise ToolError(f"Missing argument: {', '.join(missing)}.")
        values = {name: default() for name, default in self._defaults.items()}
        for name, value in given.items():
            if value is None and name in self._never_null:
                continue  # models write null for an argument that they mean to leave out
            try:
                values[name] = self._converters[name](value)
            except (ValueError, RecursionError) as error:
                raise ToolError(f"Bad argument `{name}`: {line(str(error), 600)}") from None
        return values

    def _add(self, parameter: inspect.Parameter, hint: Any) -> None:
        name, default = parameter.name, parameter.default
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be passed by name. Give it named parameters only.")
        if hint in (ToolContext, ToolContext | None):
            self.context_name = name
            return
        required = default is parameter.empty
        if type(default).__name__ == "FieldInfo":  # `size: int = Field(1, ge=1)`
            hint, required = Annotated[hint, default], default.is_required()
            if not required:
                self._defaults[name] = partial(default.get_default, call_default_factory=True)
        schema, self._converters[name] = _describe(hint)
        for title, definition in schema.pop("$defs", {}).items():
            if self.schema.setdefault("$defs", {}).setdefault(title, definition) != definition:
                raise TypeError(f"two of its types are called {title}. Rename one.")
        choices = schema.get("anyOf", [])
        if required:
            self.schema.setdefault("required", []).append(name)
        elif {"type": "null"} not in choices:
            self._never_null.add(name)
        elif default is None and len(choices) == 2:  # leaving it out already means null
            choices.remove({"type": "null"})
            schema = schema.pop("anyOf")[0] | schema
        if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
            schema["type"] = "string"  # some providers refuse a property with no type
        self.schema["properties"][name] = schema


def _describe(hint: Any) -> tuple[Schema, Callable[[Any], Any]]:
    texts = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    notes = {"description": texts[-1]} if texts else {}
    if not _has_pydantic_rules(hint):
        try:
            return msgspec.json.schema(hint) | notes, partial(msgspec.convert, type=hint)
        except TypeError:
            pass  # a type that msgspec does not know, such as a pydantic model or a Path
    from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter = TypeAdapter(hint)
        return adapter.json_schema() | notes, lambda value: adapter.validate_json(json.dumps(value))
    except PydanticUserError:
        raise TypeError(f"{hint} has no JSON form. Use plain types, a dataclass or a pydantic model.") from None


def _has_pydantic_rules(hint: Any) -> bool:
    """msgspec would pass over these in silence."""
    notes = hint.__metadata__ if get_origin(hint) is Annotated else ()
    return (
        hasattr(hint, "__pydantic_validator__")
        or any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in notes)
        or any(map(_has_pydantic_rules, get_args(hint)))
    )


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse)
