"""Checking a report against a JSON Schema. Models write these, so no pattern may hang and no $ref is fetched."""

import re
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from relevo.domain.text import line

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def unfenced(report: str) -> str:
    """The JSON in a report, without the code fence that models like to add."""
    fenced = _FENCED.fullmatch(report.strip())
    return fenced[1].strip() if fenced else report


def schema_fault(schema: dict[str, Any]) -> str | None:
    try:
        _validator(schema)
    except ValueError as error:
        return line(getattr(error, "message", str(error)))
    return None


def report_fault(report: str, schema: dict[str, Any]) -> str | None:
    try:
        value = msgspec.json.decode(unfenced(report))
    except (msgspec.DecodeError, RecursionError) as broken:
        return f"it is not JSON ({broken})"
    error = next(iter(_validator(schema).iter_errors(value)), None)
    return None if error is None else f"{line(error.message)} at /{'/'.join(map(str, error.instance_path))}"


def _validator(schema: dict[str, Any]) -> "Validator":
    from jsonschema_rs import validator_for

    return validator_for(schema, retriever=_refuse)


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a schema must hold all that it refers to")
