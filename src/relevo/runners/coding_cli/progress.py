"""Where a program's conversation stands. It is kept in a memo, so that any worker can take the task up."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from relevo.domain.messages import Entry, Memo, ToolCall
from relevo.domain.usage import Tokens
from relevo.task.job import Job

T = TypeVar("T")


class Progress(Struct):
    session: str | None = None
    calls: int = 0
    lost: int = 0  # calls in a row that were charged and gave no reply
    model: str = "default"
    by_subscription: bool | None = None  # until its first call, it is not known who pays
    unheard: str = ""  # sent, or about to be, with no sign yet that the program has it
    unanswered: list[ToolCall] = []  # its calls of our tools that have no result: they wait, or were interrupted
    report: str | None = None  # of its last turn, if that ended well

    @classmethod
    def read(cls, job: Job, entries: Sequence[Entry]) -> "Progress":
        return _kept(entries, _key(job), cls)

    def save(self, job: Job) -> None:
        if (value := job.journal.safe(msgspec.json.encode(self).decode())) != job.journal.memo(_key(job)):
            job.journal.add(Memo(_key(job), value))

    def tell(self, text: str) -> None:
        self.unheard, self.report = f"{self.unheard}\n\n{text}".strip(), None

    def model_in(self, job: Job) -> str:
        """Named for the program, so that its usage is never taken for ours."""
        return f"{job.spec.agent}/{self.model}"


class Counted(Struct, frozen=True):
    """The provider's count of the conversation's last request, which had these parts. It bounds the next."""

    model: str = ""
    tokens: Tokens = Tokens(0, 0)
    digests: tuple[int, ...] = ()

    @classmethod
    def read(cls, entries: Sequence[Entry]) -> "Counted":
        return _kept(entries, "last count", cls)

    def save(self, job: Job) -> None:
        job.journal.add(Memo("last count", msgspec.json.encode(self).decode()))


def _kept(entries: Sequence[Entry], key: str, kind: type[T]) -> T:
    memos = (each.value for each in reversed(entries) if isinstance(each, Memo) and each.key == key)
    return msgspec.json.decode(next(memos, "{}"), type=kind)


def _key(job: Job) -> str:
    return f"progress of {job.spec.agent}"
