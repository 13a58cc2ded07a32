"""Turning what a person wrote into typed values, or saying what is wrong with it and where."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from msgspec import ValidationError, convert
from msgspec import inspect as types

from relevo.domain.text import clean, line

Place = tuple[str | int, ...]  # the keys and positions that lead to a value

MAX_DEPTH = 50
NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_WHOLE = r"[-+]?\d{1,30}(_\d{3}){0,9}"
_NUMBER = rf"({_WHOLE}(\.\d*)?|[-+]?\.\d+)([eE][-+]?\d+)?"


class Bare(str):
    """Text without quotes, from YAML, a flag or a variable. Its field decides whether `1` or `on` is text."""

    __slots__ = ()


class Fault(Exception):
    """What is wrong at a place, worded to follow the name of its field."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place, self.problem = place, problem

    @property
    def field(self) -> str:
        parts = (f"[{part + 1}]" if isinstance(part, int) else f".{line(part, 60)}" for part in self.place)
        return "".join(parts).removeprefix(".")


class UnknownKey(Fault):
    pass


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    choices = sorted(known)
    close = get_close_matches(word[:100].lower(), choices, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"


@cache
def _shapes(*structs: type) -> dict[str, types.Type]:
    described = (shape for shape in types.multi_type_info(structs) if isinstance(shape, types.StructType))
    return {field.name: field.type for shape in described for field in shape.fields}


def fields_of(data: object, *structs: type, place: Place = ()) -> dict[str, Any]:
    """The fields of `structs` that `data` gives, checked and typed."""
    if not isinstance(data, Mapping):
        raise Fault(place, f"must be a set of keys with values, not {_kind(data)}")
    shapes = _shapes(*structs)
    given = {}
    for key, value in data.items():
        if key not in shapes:
            raise UnknownKey((*place, str(key)), f"is not a known key: {suggestion(str(key), shapes)}")
        null = isinstance(value, Bare) and value in NULLS and not isinstance(shapes[key], types.StrType)
        if value is not None and not (null and value):  # a key left blank is a fault: its value may be a # comment
            given[str(key)] = _fit(value, shapes[key], (*place, key))
    return given


def build(data: object, struct: type, place: Place = ()) -> Any:
    given = fields_of(data, struct, place=place)
    for name in _required(struct):
        if name not in given:
            raise Fault((*place, name), "is missing: add it")
    try:
        return struct(**given)
    except ValueError as error:
        raise Fault(place, str(error)) from None


@cache
def _required(struct: type) -> list[str]:
    shape = types.type_info(struct)
    return [field.name for field in shape.fields if field.required] if isinstance(shape, types.StructType) else []


def _fit(value: object, shape: types.Type, place: Place, wanted: str = "") -> Any:
    match shape:
        case types.StrType():
            return _text(value, shape, place, wanted)
        case types.UnionType():  # every union here is `X | None`
            return _fit(value, next(s for s in shape.types if not isinstance(s, types.NoneType)), place)
        case types.Metadata():
            return _fit(value, shape.type, place, (shape.extra_json_schema or {}).get("description", ""))
        case types.IntType() | types.FloatType():
            return _number(value, shape, place)
        case types.BoolType():
            truth = _BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else value
            if isinstance(truth, bool):
                return truth
            raise Fault(place, f"must be true or false, not {_shown(value)}")
        case types.LiteralType():
            if isinstance(value, str) and value.lower() in shape.values:
                return value.lower()
            raise Fault(place, f"must be {' or '.join(map(str, shape.values))}, not {_shown(value)}")
        case types.VarTupleType():
            if isinstance(value, list | tuple | set | frozenset):
                return tuple(_fit(item, shape.item_type, (*place, at)) for at, item in enumerate(value))
            return (_fit(value, shape.item_type, place),)
        case types.DictType():
            if not isinstance(value, Mapping):
                raise Fault(place, f"must be a set of keys with values, not {_kind(value)}")
            return {
                _fit(key, shape.key_type, (*place, str(key))): _fit(item, shape.value_type, (*place, str(key)))
                for key, item in value.items()
            }
        case types.StructType():
            return build(value, shape.cls, place)
    return _json(value, place)


def _text(value: object, shape: types.StrType, place: Place, wanted: str) -> str:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if not isinstance(value, str):
        raise Fault(place, f"must be text, not {_kind(value)}: put it in quotes")
    if isinstance(value, Bare) and not value:
        raise Fault(place, "has no value: give one, in quotes if it starts with #")
    if "\0" in value:
        raise Fault(place, "holds a NUL character: remove it")
    if shape.pattern and not re.search(shape.pattern, value):  # never shown: it may hold a password
        raise Fault(place, f"must be {wanted or 'one short line of text'}")
    return clean(str(value))


def _number(value: object, shape: types.IntType | types.FloatType, place: Place) -> float:
    whole = isinstance(shape, types.IntType)
    number = _numeric(value.strip()) if isinstance(value, str) else value
    low = next((bound for bound in (shape.gt, shape.ge) if bound is not None), 0)
    high = 10**15 if shape.le is None else shape.le
    in_range = isinstance(number, int | float) and low <= number <= high and number != shape.gt
    if in_range and not isinstance(number, bool):
        try:
            return convert(number, int if whole else float, strict=False)
        except ValidationError:
            pass
    start = f"above {low:,.0f} and up" if shape.gt is not None else f"from {low:,.0f}"
    raise Fault(place, f"must be a {'whole ' * whole}number {start} to {high:,.0f}, not {_shown(value)}")


def _numeric(text: str) -> float | None:
    if re.fullmatch(_WHOLE, text):
        return int(text)
    return float(text) if re.fullmatch(_NUMBER, text) else None


def _json(value: object, place: Place) -> object:
    """A value with no declared type, such as part of a schema, read by the rules of YAML 1.2."""
    if len(place) > MAX_DEPTH:
        raise Fault(place[:3], f"is nested more than {MAX_DEPTH} levels deep: flatten it")
    if isinstance(value, Mapping):
        return {str(key): _json(item, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item, (*place, at)) for at, item in enumerate(value)]
    if not isinstance(value, Bare):
        return value
    if value in NULLS:
        return None
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    number = _numeric(value)
    return str(value) if number is None else number


def _kind(value: object) -> str:
    kinds = {str: "text", bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "a table"}
    if value is None or value == "":
        return "nothing"
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), f"a {type(value).__name__}")


def _shown(value: object) -> str:
    """A short value as it was written. Anything else could be a password in the wrong place."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**30):
        return str(value)
    return repr(str(value)) if isinstance(value, str) and 0 < len(value) <= 12 else _kind(value)
