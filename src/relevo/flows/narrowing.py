"""Merging every step that matches a request into one narrowing of its run."""

from collections.abc import Iterable, Mapping
from functools import reduce

from msgspec import structs

from relevo.domain.errors import UsageError
from relevo.domain.flows import Narrowing
from relevo.domain.keywords import spaced
from relevo.domain.options import Options
from relevo.flows.definition import FlowStep
from relevo.flows.loading import Flow
from relevo.settings.documents import printable
from relevo.settings.shapes import suggestion
from relevo.settings.tool_names import covers

Tools = tuple[str, ...]


def narrow(flows: Mapping[str, Flow], request: str, chosen: str | None) -> Narrowing:
    """The chosen flow and those that the request triggers, in the order of their names."""
    name = chosen and chosen.lower().removesuffix(".yaml").removesuffix(".yml")
    if name is not None and name not in flows:
        raise UsageError(printable(f"there is no flow named {chosen!r}: {suggestion(name, flows)}"))
    words = spaced(request) if name or any(flow.when for flow in flows.values()) else ""
    selected = {
        key: flow
        for key, flow in sorted(flows.items())
        if name in (key, flow.name) or (flow.when and flow.when.matches(request, words))
    }
    steps: dict[str, FlowStep] = {}
    grants: list[Tools] = []
    for key, flow in selected.items():
        matching = {
            f"{key}#{number}": step
            for number, step in enumerate(flow.definition.steps, 1)
            if step.when is None or step.when.matches(request, words)
        }
        steps |= matching
        grants += _union(matching.values())
        if flow.held_to and flow.name == name:
            grants += _union(flow.held_to.definition.steps)
    limits: dict[str, float] = {}
    for step in steps.values():
        limits |= {key: min(value, limits.get(key, value)) for key, value in step.limits.items()}
    gates = [gate for flow in selected.values() for gate in flow.definition.gates]
    return Narrowing(
        steps=tuple(steps),
        instructions=tuple(dict.fromkeys(text for step in steps.values() if (text := step.instructions.strip()))),
        tools=reduce(_intersection, grants) if grants else None,
        limits=limits,
        gates=tuple(gate for at, gate in enumerate(gates) if gate not in gates[:at]),
    )


def narrowed(options: Options, narrowing: Narrowing) -> Options:
    """`options` with the smaller of each limit. None is no limit."""
    lower = {}
    for key, value in narrowing.limits.items():
        if (own := getattr(options, key)) is None or value < own:
            lower[key] = value if key in ("max_cost", "timeout") else int(value)  # stored limits come back as floats
    return structs.replace(options, **lower)


def _union(steps: Iterable[FlowStep]) -> list[Tools]:
    """One grant, or none if no step names tools."""
    named = [step.tools for step in steps if step.tools is not None]
    return [tuple(dict.fromkeys(tool for tools in named for tool in tools))] if named else []


def _intersection(first: Tools, second: Tools) -> Tools:
    """Patterns are prefixes, so of two that overlap one covers the other."""

    def within(tool: str, tools: Tools) -> bool:
        return any(covers(pattern, tool) for pattern in tools)

    return tuple(tool for tool in dict.fromkeys(first + second) if within(tool, first) and within(tool, second))
