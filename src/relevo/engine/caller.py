"""What the program that starts a run gives it, and the ledger cannot hold."""

from collections.abc import Callable, Mapping
from contextvars import Context, copy_context

from msgspec import Struct, field

from relevo.tools.tool import Tool


class Caller(Struct, frozen=True):
    tools: Mapping[str, Tool] = {}  # for this run alone
    output: Callable[[str], str | None] | None = None  # why an answer is not of the type that was asked for
    context: Context = field(default_factory=copy_context)  # the context variables that its tools see
