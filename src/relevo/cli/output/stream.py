"""The root's replies as they arrive, kept until the screen takes them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from relevo.domain.plan import ROOT
from relevo.domain.runs import Claim
from relevo.domain.watcher import Watcher


class Unfinished(Struct):
    pieces: list[str] = []
    whole: bool = False


class Stream(Watcher):
    def __init__(self) -> None:
        self.drafts: deque[Unfinished] = deque()
        self.calling: dict[str, str] = {}  # what each task's model is doing, while a call is in flight

    def text(self, run: str, task: str, piece: str) -> None:
        self.calling[task] = "writing" if piece else "thinking"
        if task == ROOT:
            if not piece or not self.drafts:
                self.drafts.append(Unfinished())
            self.drafts[-1].pieces.append(piece)

    @contextmanager
    def span(self, kind: str, name: str, claim: Claim) -> Iterator[dict[str, object]]:
        try:
            yield {}
        finally:
            if kind == "model":
                self.calling.pop(claim.task, None)
                if claim.task == ROOT and self.drafts:
                    self.drafts[-1].whole = True
