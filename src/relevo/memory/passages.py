"""Cutting a run's answer and reports into passages that an embedding model can take whole."""

import re
from collections.abc import Sequence

from msgspec import Struct

from relevo.domain import verdict
from relevo.domain.lifecycle import TaskStatus
from relevo.domain.plan import ROOT
from relevo.domain.text import line
from relevo.domain.verdict import Part

# Up to 800 characters that end at the text's end, else at a line's, else at a word's, else anywhere.
_PASSAGE = re.compile(r"\S.{0,799}\Z|\S.{300,799}(?=\n)|\S.{0,799}(?=\s)|\S{800}", re.DOTALL)


class Passage(Struct, frozen=True):
    task: str
    status: TaskStatus
    asked: str
    text: str
    whole: str

    @property
    def embedded(self) -> str:
        """An answer such as "Yes, in March" means little without its question."""
        return f"{self.asked}\n{self.text}"


def passages(request: str, parts: Sequence[Part]) -> list[Passage]:
    """Always the same for the same run, since the index knows a passage by its position here."""
    reports: list[tuple[str, TaskStatus, str, str]] = [
        (part.spec.name, part.status, request if part.spec.name == ROOT else part.spec.objective, part.report)
        for part in parts
        if part.status in ("succeeded", "partial") and part.report.strip() and not part.spec.command
    ]
    return [
        Passage(task, status, line(asked, 160), text.strip(), whole)
        for task, status, asked, whole in reports or [(ROOT, parts[0].status, request, verdict.answer(parts, True))]
        for text in _PASSAGE.findall(whole)
    ]
