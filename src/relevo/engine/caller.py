"""What the program that starts a run gives it, and the ledger cannot hold."""

from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from relevo.tools.tool import Tool


@dataclass(frozen=True)
class Caller:
    tools: Mapping[str, Tool] = field(default_factory=dict)  # for this run alone
    output: Callable[[str], str | None] | None = None  # why an answer is not of the type that was asked for
    context: Context = field(default_factory=copy_context)  # the context variables that its tools see
