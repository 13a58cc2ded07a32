"""What the flows that match a request come to, once merged."""

from typing import Any

from msgspec import Struct


class Gate(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One test of a run's result; exactly one field is set. `--check` is a gate with a command."""

    contains: str | None = None
    regex: str | None = None
    json_schema: dict[str, Any] | None = None
    command: str | None = None


class Narrowing(Struct, frozen=True, omit_defaults=True):
    steps: tuple[str, ...] = ()  # which steps matched, as `flow#number`
    instructions: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None  # None leaves the tools as they are
    limits: dict[str, float] = {}
    gates: tuple[Gate, ...] = ()
