"""What an agent is told as it works. A remark is stored with a tool result, so that the provider's cache holds."""

from msgspec.structs import replace

from relevo.agent import hiding
from relevo.agent.history import History
from relevo.domain.budget import UNLIMITED, Amount, limit
from relevo.domain.messages import ToolResult
from relevo.task.job import Job

NEWS = 0.8  # what is left is told again once it is down to this much of the last figure
FEW_TURNS = 5
HIDING = (
    f"After your next reply, tool output older than {hiding.KEPT_TURNS} turns is hidden."
    " Note in that reply what you have found and still need, and go on."
)
SHORT = "Old tool output may be hidden to stretch it, so note what you find in your replies."


class Remarks:
    def __init__(self, job: Job, history: History) -> None:
        self._job, self._history = job, history
        options = job.request.options
        self._whole = limit(options.max_tokens, options.max_cost)
        self._told: Amount | None = self._whole if history.turns else None
        self._has_said_short = self._has_said_turns = False

    def added_to(self, result: ToolResult) -> ToolResult:
        said = [self._budget(), self._turns(), HIDING if hiding.warn(self._job, self._history) else ""]
        return replace(result, remark=f"[Relevo: {' '.join(filter(None, said))}]") if any(said) else result

    def _budget(self) -> str:
        if (left := self._job.journal.left) is None:
            return ""
        if self._told is None:  # a limit that the user chose is news from the start
            self._told = UNLIMITED if self._job.request.cost_given else left
        if left.cost >= self._told.cost * NEWS and left.tokens >= self._told.tokens * NEWS:
            return ""
        self._told = left = left.within(UNLIMITED)
        limited = self._whole.finite + left.finite
        parts = [f"${left.cost:.3g}" if left.cost < 100 else f"${left.cost:,.0f}"] if limited.cost else []
        parts += [f"{left.tokens:,.0f} tokens"] if limited.tokens else []
        words = f"You have {' and '.join(parts)} left to spend."
        is_short = left.cost < self._whole.finite.cost / 2 or left.tokens < self._whole.finite.tokens / 2
        if self._has_said_short or not is_short:
            return words
        self._has_said_short = True
        return f"{words} {SHORT}"

    def _turns(self) -> str:
        left = self._job.max_turns - self._history.turns
        if self._has_said_turns or not 0 < left <= FEW_TURNS <= self._history.turns:
            return ""
        self._has_said_turns = True
        return f"Turns left: {left}."
