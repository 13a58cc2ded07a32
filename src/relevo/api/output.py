"""A caller's type for the answer: its schema for the model, and the value made of the answer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from relevo.domain.errors import UsageError
from relevo.domain.plan import ROOT
from relevo.domain.results import Gap, Result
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

    def typed(self, result: Result) -> Result:
        """The result with values of this type. Another process may have done the work, knowing only the schema."""
        if result.output is None:
            return result
        is_list = result.tasks and not result.request  # of `map`
        answers = {task.name: task.summary for task in result.tasks if task.status == "succeeded"}
        values, gaps = {}, []
        for name, answer in answers.items() if is_list else [(ROOT, result.answer)]:
            try:
                values[name] = self.parse(answer)
            except ValueError as error:
                gaps.append(Gap(name, f"the answer is not the output that was asked for: {line(str(error), 600)}"))
        output = [values.get(task.name) for task in result.tasks] if is_list else values.get(ROOT)
        status = "partial" if gaps and result.status == "complete" else result.status
        return replace(result, output=output, status=status, gaps=(*result.gaps, *gaps))

    def __call__(self, answer: str) -> str | None:
        """Why the answer is not such a value, if it is not."""
        try:
            self.parse(answer)
        except ValueError as error:
            return line(str(error), 600)
        return None
