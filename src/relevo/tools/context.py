"""What a tool call may know about the task that makes it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from relevo.domain.errors import ToolError
from relevo.domain.messages import Image, Observation
from relevo.domain.reading import Seen, Span
from relevo.domain.roles import Role
from relevo.settings import Settings
from relevo.workspace import Workspace


class Artifacts(Protocol):
    """Long texts kept in the ledger for one run. `read_file` reads them by their `artifact:…` address."""

    async def save(self, name: str, text: str) -> str:
        """Keep `text`, masked, and return its address."""

    async def save_image(self, address: str, data: str) -> None: ...

    async def read(self, address: str) -> str | None: ...


@dataclass(kw_only=True)
class ToolContext:
    """A tool gets this by declaring a parameter of this type."""

    run_id: str
    task: str
    call_id: str
    workspace: Workspace | None
    role: Role | None  # None for the root agent
    settings: Settings
    artifacts: Artifacts
    seen: Mapping[str, Seen]  # what this agent knows of each file
    fence: Callable[[], AbstractAsyncContextManager[None]]  # hold it to write a file: raises if the claim is lost
    ask: Callable[[str, tuple[str, ...]], Awaitable[str]]  # a person's answer to a question with its options
    deps: Any = None  # what the run was started with, as plain JSON values
    observed: list[Observation] = field(default_factory=list)
    shown: Span | None = None  # the part of the observed file that the agent now knows
    exit_code: int | None = None  # of the command that the call ran, if that has ended
    images: list[Image] = field(default_factory=list)  # shown with the result

    @property
    def idempotency_key(self) -> str:
        """The same for this call after any crash or takeover, and different for every other call."""
        return f"{self.run_id}/{self.task}/{self.call_id}"

    def require_workspace(self) -> Workspace:
        if self.workspace is None:
            raise ToolError("This run has no workspace, so it has no files or commands.")
        return self.workspace
