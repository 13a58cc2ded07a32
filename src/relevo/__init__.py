"""Relevo: an orchestrator for AI agents that you can leave running."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relevo.api import Relevo as Relevo
    from relevo.api import Run as Run
    from relevo.domain.errors import NotFoundError as NotFoundError
    from relevo.domain.errors import RelevoError as RelevoError
    from relevo.domain.errors import ToolError as ToolError
    from relevo.domain.errors import UsageError as UsageError
    from relevo.domain.results import Event as Event
    from relevo.domain.results import Result as Result
    from relevo.domain.results import Text as Text
    from relevo.domain.runs import Outcome as Outcome
    from relevo.domain.watcher import Watcher as Watcher
    from relevo.runners.custom import RunnerTask as RunnerTask
    from relevo.runners.custom import runner as runner
    from relevo.task.job import Job as Job
    from relevo.tools.context import ToolContext as ToolContext
    from relevo.tools.tool import tool as tool

# Imported on use, so that `relevo --help` and the sandbox's launcher load none of it.
_HOMES = {
    "Event": "domain.results",
    "Job": "task.job",
    "NotFoundError": "domain.errors",
    "Outcome": "domain.runs",
    "Relevo": "api",
    "RelevoError": "domain.errors",
    "Result": "domain.results",
    "Run": "api",
    "Text": "domain.results",
    "ToolContext": "tools.context",
    "ToolError": "domain.errors",
    "UsageError": "domain.errors",
    "Watcher": "domain.watcher",
    "RunnerTask": "runners.custom",
    "runner": "runners.custom",
    "tool": "tools.tool",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'relevo' has no attribute {name!r}")
    return getattr(import_module(f"relevo.{_HOMES[name]}"), name)
