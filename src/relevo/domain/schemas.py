"""Checking a report against a JSON Schema. `jsonschema` is slow to import, so it is loaded on use."""

import json
import re
from typing import Any

from relevo.domain.text import line

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)


def unfenced(report: str) -> str:
    """The JSON in a report, without the code fence that models like to add."""
    fenced = _FENCED.fullmatch(report.strip())
    return fenced[1] if fenced else report


def schema_fault(schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return line(error.message)
    return None


def report_fault(report: str, schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = Draft202012Validator(schema, registry=Registry())  # an empty registry fetches no remote $ref
    try:
        error = best_match(validator.iter_errors(json.loads(unfenced(report))))
    except (ValueError, RecursionError) as broken:
        return f"it is not JSON ({broken})"
    except Unresolvable as broken:
        return f"the schema refers to {broken.ref!r}, which it does not hold"
    return None if error is None else f"{line(error.message)} at {error.json_path}"
