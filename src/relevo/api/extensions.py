"""What a user's modules add to Relevo."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from relevo.domain.errors import UsageError
from relevo.tools.tool import Tool


def extensions(modules: Iterable[ModuleType]) -> dict[str, Any]:
    """The modules' @tool functions and `RUNNERS`, as keyword arguments for `Relevo`."""
    tools: list[Tool] = []
    runners: dict[str, Any] = {}
    for module in modules:
        found = [value for value in vars(module).values() if isinstance(value, Tool)]
        named = getattr(module, "RUNNERS", {})
        if not isinstance(named, dict) or not all(isinstance(name, str) and callable(named[name]) for name in named):
            raise UsageError(f"RUNNERS in {module.__name__} must be a dict from names to async functions.")
        if not found and not named:
            raise UsageError(f"{module.__name__} has no tools. Decorate a function with @tool, or define RUNNERS.")
        tools += found
        runners |= named
    return {"tools": tools, "runners": runners}
