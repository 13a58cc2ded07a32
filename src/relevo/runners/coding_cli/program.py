"""What the driver needs from a coding program: how to start it, and its output in our terms."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from relevo.domain.messages import Observation, ToolCall
from relevo.domain.usage import Tokens
from relevo.task.job import Job
from relevo.workspace.outside import Terms

Record = dict[str, Any]  # one JSON line of a program's output


class Turn(Struct, frozen=True):
    """One start of the program."""

    session: str | None  # the conversation to resume
    charged: Tokens  # so far, in that conversation
    max_cost: float | None
    terms: Terms
    temp: Path  # its commands can write here
    private: Path  # and cannot even read here


class Command(Struct, frozen=True):
    argv: list[str]
    env: Mapping[str, str]


class Session(Struct, frozen=True):
    id: str


class Said(Struct, frozen=True):
    text: str


class Began(Struct, frozen=True):
    call: ToolCall
    subject: str


class Ended(Struct, frozen=True):
    call_id: str
    output: str
    ok: bool
    observed: tuple[Observation, ...] = ()


class Calling(Struct, frozen=True):
    """A model call is under way. `tokens` is what the provider has counted of it so far."""

    model: str
    tokens: Tokens | None = None


class Used(Struct, frozen=True):
    tokens: Tokens
    last: bool  # this call gave the report, so no other follows


class Total(Struct, frozen=True):
    """The program's own bill for the turn."""

    tokens: Tokens
    cost: float | None
    cumulative: bool = False  # the cost may include the conversation's earlier turns


class Done(Struct, frozen=True):
    error: str | None = None
    final: bool = False  # another attempt cannot help
    capped: bool = False  # it stopped itself at the cost that it was given


Event = Session | Said | Began | Ended | Calling | Used | Total | Done


class Program(ABC):
    title: ClassVar[str]
    provider: ClassVar[str]  # whose price list holds its models
    bills: ClassVar[bool]  # it reports a cost, and takes a cap on it
    no_session: ClassVar[str]  # its words for a conversation that it cannot find

    def __init__(self, job: Job, executable: str) -> None:
        assert job.workspace is not None and job.role is not None
        self.job, self.workspace, self.role, self.executable = job, job.workspace, job.role, executable

    @abstractmethod
    def command(self, turn: Turn) -> AbstractAsyncContextManager[Command]:
        """Surrounds the turn. Raises UsageError for a permission that the program cannot enforce."""

    @abstractmethod
    def read(self, record: Record) -> Iterator[Event]:
        """What one line of its output means."""

    def poll(self) -> Iterator[Event]:
        """What it has reported elsewhere than in its output."""
        return iter(())

    def login(self, *prefixes: str) -> dict[str, str]:
        """The program's own variables, its key among them. It runs unconfined, so PATH must not reach a worktree."""
        env = self.workspace.env
        return {name: value for name, value in env.items() if name == "PATH" or name.startswith(prefixes)}

    def relative(self, path: str) -> str:
        root = self.workspace.root
        return str(Path(path).relative_to(root)) if Path(path).is_relative_to(root) else path
