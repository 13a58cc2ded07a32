"""Opening a conversation on a task's terms."""

from collections.abc import Sequence
from typing import Any

from relevo.domain.messages import ToolSpec
from relevo.models import Conversation
from relevo.task.job import Job


def open_conversation(
    job: Job, model: str, system: str, tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
) -> Conversation:
    return job.models.open(
        model,
        system,
        tools,
        given=job.settings.models.get(model),
        prices=job.request.facts[model].prices,
        effort=job.effort,
        schema=schema,
        load=job.journal.read,
    )
