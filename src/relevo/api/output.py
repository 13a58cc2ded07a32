"""A caller's type for the answer: its schema for the model, and the value made of the answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from relevo.domain.errors import UsageError
from relevo.domain.schemas import schema_fault
from relevo.domain.text import line


class Output:
    """Takes a JSON Schema, a msgspec Struct, or any type that pydantic knows."""

    def __init__(self, wanted: Any) -> None:
        self.schema: dict[str, Any]
        self.parse: Callable[[str], Any]
        if isinstance(wanted, dict):
            if fault := schema_fault(wanted):
                raise UsageError(f"The output is not a JSON Schema: {fault}")
            self.schema, self.parse = wanted, msgspec.json.decode
        elif isinstance(wanted, type) and issubclass(wanted, msgspec.Struct):
            self.schema, self.parse = msgspec.json.schema(wanted), partial(msgspec.json.decode, type=wanted)
        else:
            from pydantic import PydanticUserError, TypeAdapter

            try:
                adapter = TypeAdapter(wanted)
                self.schema, self.parse = adapter.json_schema(), adapter.validate_json
            except PydanticUserError:
                raise UsageError(f"The output {wanted!r} has no JSON form. Use a dataclass or a model.") from None

    def __call__(self, answer: str) -> str | None:
        """Why the answer is not such a value, if it is not."""
        try:
            self.parse(answer)
        except ValueError as error:
            return line(str(error), 600)
        return None
