"""All that a runner needs to do one claimed task."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from relevo.domain.errors import LeaseLost, LimitReached
from relevo.domain.messages import Memo
from relevo.domain.options import Effort
from relevo.domain.plan import OWN_AGENT, ROOT, TaskSpec
from relevo.domain.reasons import Limit
from relevo.domain.roles import Role
from relevo.domain.runs import Claim, Request
from relevo.domain.schemas import unfenced
from relevo.domain.text import clean
from relevo.domain.watcher import Watcher
from relevo.ledger.path_locks import Lock
from relevo.models import Models
from relevo.settings import Settings
from relevo.settings.tool_names import covers
from relevo.task.deadline import Deadline
from relevo.task.journal import Journal
from relevo.task.keep_warm import KeepWarm
from relevo.task.site import Site
from relevo.tools.tool import Tool
from relevo.workspace import Workspace
from relevo.workspace.filelock import file_lock

UNDONE = "undone changes"


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    site: Site
    role: Role | None  # None for the root and for commands
    deadline: Deadline
    journal: Journal
    workspace: Workspace | None
    tools: Mapping[str, Tool]
    models: Models
    watcher: Watcher
    keep_warm: KeepWarm
    # Why an answer is not the value that the caller's type asks for, beyond what its schema can say.
    output_fault: Callable[[str], str | None] | None = None
    # Given the id of a `delegate` call. It raises until subagents would see what the root has written.
    before_delegating: Callable[[str], None] = lambda call_id: None
    # Comes before each writing call has begun, so it can still wait for a person.
    before_write: Callable[[Path], Awaitable[None]] | None = None
    # Surrounds each writing call, given the path that it locks: the placement records changes with it.
    around_write: Callable[["Job", Path], AbstractAsyncContextManager[None]] = lambda job, path: nullcontext()

    @property
    def claim(self) -> Claim:
        return self.journal.claim

    @property
    def settings(self) -> Settings:
        return self.site.settings

    @property
    def spec(self) -> TaskSpec:
        return self.claim.spec

    @property
    def is_root(self) -> bool:
        return self.claim.task == ROOT

    @property
    def chain(self) -> tuple[str, ...]:
        """The models to try, in order."""
        request, role = self.request, self.role
        if role is None:
            return (request.options.model,) if request.options.model else ()
        own = self.spec.model or role.model
        if own and (own in request.facts or self.spec.agent != OWN_AGENT):  # `resume` may have replaced the models
            return (own,)
        usual = request.writing_chain if role.access == "write" else request.reading_chain
        if not (family := role.model_family):
            return usual
        named = [model for model in (*usual, *request.reading_chain) if family in model]
        return (named[0],) if named else usual if family == "haiku" else usual[-1:]

    @property
    def effort(self) -> Effort | None:
        return self.spec.effort or (self.role.effort if self.role else None) or self.request.options.effort

    @property
    def max_turns(self) -> int:
        own = self.role.max_turns if self.role else None
        return min(self.request.options.max_turns, own) if own else self.request.options.max_turns

    @property
    def check_seconds(self) -> float:
        """How long a check or the setup command may take."""
        return min(self.settings.check_timeout, max(self.deadline.seconds_left, 1))

    def heed_limits(self, turns: int) -> None:
        """Raise LimitReached if no turn may follow the `turns` that were taken."""
        if turns >= self.max_turns:
            raise LimitReached(Limit("turns", self.max_turns))
        if self.deadline.work <= asyncio.get_running_loop().time():
            raise LimitReached(self.deadline.limit)

    def as_report(self, answer: str) -> str:
        """Where the task asks for JSON, the report is that alone, with no code fence."""
        return (unfenced(answer) if self.spec.output_schema else answer).strip()

    def allows(self, tool: str) -> bool:
        """Whether the run's flows and limits leave it this tool."""
        if tool == "delegate" and not self.request.options.max_tasks:
            return False
        allowed = self.request.narrowing.tools
        return allowed is None or any(covers(pattern, tool) for pattern in allowed)

    def note_undone(self, why: str) -> None:
        """Keep word of a change that was taken back until its agent is told, which may be in a later claim."""
        self.journal.add(Memo(UNDONE, f"{self.journal.memo(UNDONE) or ''}\n{why}".strip()))

    def take_undone(self) -> str | None:
        if undone := self.journal.memo(UNDONE):
            self.journal.add(Memo(UNDONE, ""))
        return undone

    @asynccontextmanager
    async def locked(
        self, path: Path | None, call_id: str | None = None, *, shared: bool = False
    ) -> AsyncIterator[None]:
        """Hold the ledger's lock on `path`. With `call_id`, the intent to make that call is committed with it."""
        lock = None if path is None else Lock(clean(str(path)), shared)
        await self.journal.begin(lock, call_id)
        try:
            yield
        finally:
            if lock:
                self.journal.unlock(lock)

    @asynccontextmanager
    async def writing(self, path: Path | None, call_id: str, *, shared: bool = False) -> AsyncIterator[None]:
        """Surrounds a call that may have an effect, so that it is locked, recorded and never repeated."""
        if path and self.before_write:
            await self.before_write(path)
        async with self.locked(path, call_id, shared=shared), self.around_write(self, path) if path else nullcontext():
            yield

    @asynccontextmanager
    async def fence(self) -> AsyncIterator[None]:
        """Fencing does not reach files, so a write takes an OS lock and checks its claim under it."""
        assert self.workspace is not None
        async with file_lock(self.workspace.root):
            if not await self.journal.holds_claim():
                raise LeaseLost
            yield
