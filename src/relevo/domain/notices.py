"""What a person is told about a run that they are not watching."""

from typing import Literal

from msgspec import Struct

from relevo.domain.lifecycle import RunStatus
from relevo.domain.results import Question


class Notice(Struct, frozen=True):
    id: str  # the same in each delivery
    type: Literal["asked", "stalled", "ended"]
    run_id: str
    status: RunStatus
    text: str
    questions: tuple[Question, ...] = ()
