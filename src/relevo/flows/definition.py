"""What a flow file holds, checked and compiled."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct, field, structs

from relevo.domain.flows import Gate
from relevo.domain.keywords import spaced
from relevo.domain.options import Limits
from relevo.domain.schemas import schema_fault
from relevo.flows.patterns import compile_regex, regex_found
from relevo.settings.documents import Document, yaml_document
from relevo.settings.shapes import Fault, Place, build, fields_of
from relevo.settings.tool_names import listed
from relevo.settings.values import Text


class Trigger(Struct, frozen=True, kw_only=True, dict=True):
    keywords: tuple[Text, ...] = ()
    regex: Text | None = None

    def __post_init__(self) -> None:
        if not listed(self.keywords) and not self.regex:
            raise ValueError("needs keywords or a regex: add one")

    @cached_property
    def _phrases(self) -> list[str]:
        return [spaced(keyword) for keyword in listed(self.keywords)]

    def matches(self, request: str, words: str) -> bool:
        """`words` is `spaced(request)`, made once for all flows."""
        return any(phrase in words for phrase in self._phrases) or bool(self.regex and regex_found(self.regex, request))

    def __str__(self) -> str:
        return ", ".join([*listed(self.keywords), *([f"/{self.regex}/"] if self.regex else [])])


class FlowStep(Struct, frozen=True, kw_only=True):
    when: Trigger | None = None
    instructions: str = ""
    tools: tuple[Text, ...] | None = None
    limits: dict[str, Any] = field(default_factory=dict)


class Definition(Struct, frozen=True, kw_only=True):
    name: str | None = None
    description: str = ""
    when: Trigger | None = None
    steps: tuple[FlowStep, ...] = ()
    gates: tuple[Gate, ...] = ()

    def __post_init__(self) -> None:
        if not self.steps and not self.gates:
            raise ValueError("has no steps and no gates: add one")


@lru_cache(maxsize=1024)
def compile_flow(path: Path, text: str) -> tuple[Definition, Document]:
    document = yaml_document(path, text)
    with document.checking():
        flow: Definition = build(document.data, Definition)
        if flow.name is not None and flow.name.lower() != path.stem.lower():
            raise Fault(("name",), "differs from the file's name: remove it, or rename the file")
        _check_regex(flow.when, ("when",))
        for at, gate in enumerate(flow.gates):
            _check_gate(gate, ("gates", at))
        steps = tuple(_compile_step(step, ("steps", at)) for at, step in enumerate(flow.steps))
    return structs.replace(flow, steps=steps), document


def _compile_step(step: FlowStep, place: Place) -> FlowStep:
    _check_regex(step.when, (*place, "when"))
    limits = fields_of(step.limits, Limits, place=(*place, "limits"))
    if blank := step.limits.keys() - limits.keys():
        raise Fault((*place, "limits", min(blank)), "has no value: give a number")
    return structs.replace(step, tools=step.tools and listed(step.tools), limits=limits)


def _check_gate(gate: Gate, place: Place) -> None:
    given = [value for value in structs.astuple(gate) if value is not None]
    if len(given) != 1 or (isinstance(given[0], str) and not given[0].strip()):
        raise Fault(place, "needs exactly one of contains, regex, json_schema and command: start each gate with -")
    _check_regex(gate, place)
    if gate.json_schema is not None and (fault := schema_fault(gate.json_schema)):
        raise Fault((*place, "json_schema"), f"is not a JSON Schema ({fault}): correct it")


def _check_regex(owner: Trigger | Gate | None, place: Place) -> None:
    if owner is None or owner.regex is None:
        return
    if "\b" in owner.regex:
        raise Fault((*place, "regex"), r"holds a backspace, which is what \b means in double quotes: use single ones")
    try:
        compile_regex(owner.regex)
    except ValueError as error:
        raise Fault((*place, "regex"), f"is a broken pattern ({error}): correct it") from None
