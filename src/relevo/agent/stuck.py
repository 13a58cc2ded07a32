"""Telling from a transcript's end that a model is not getting anywhere: first a nudge, then a stop."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from relevo.domain.errors import Stuck
from relevo.domain.leaks import has_written_call
from relevo.domain.messages import Entry, Reply, ToolResult
from relevo.task.transcript import newest_first

BAD_REPLIES = 3
INVALID_TURNS = 5
LONGEST_CYCLE = 3
CYCLES_TO_NUDGE, CYCLES_TO_STOP = 3, 6  # the same calls with the same results: watching what changes is no loop

_LOOPING = "You are repeating the same calls. Do something different, or answer with what you have and what blocks you."
_WRITTEN_CALL = (
    "You wrote a tool call as text, so nothing ran. Make it as a real tool call. If it was only an example, quote it as"
    " code and explain it afterwards."
)


class Turn(NamedTuple):
    reply: Reply
    results: list[ToolResult]

    @property
    def calls(self) -> list[tuple[str, str]]:
        return [(call.name, call.arguments) for call in self.reply.calls]

    @property
    def is_invalid(self) -> bool:
        return all(result.status == "invalid" for result in self.results)

    def repeats(self, other: "Turn") -> bool:
        return {r.text for r in self.results} == {r.text for r in other.results} and self.calls == other.calls


def nudge_for_answer(
    entries: Sequence[Entry], fault_in: Callable[[str], str | None], tools: Collection[str]
) -> str | None:
    """None if the last reply is a good answer."""
    turns = _turns(entries)
    reply = next(turns).reply
    if reply.stop == "refused":
        raise Stuck(f"{reply.model} refused the task.")
    if reply.stop == "cut":
        what, nudge = "replies that were cut off", "Your reply was cut off at the output limit. Give it again, shorter."
    elif not reply.text.strip():
        what, nudge = "blank replies", "Your reply was blank. Call a tool, or give your answer."
    elif has_written_call(reply.text, tools):
        what, nudge = "tool calls as text, which its server did not turn into calls", _WRITTEN_CALL
    elif fault := fault_in(reply.text):
        what = f"answers in the wrong form ({fault})"
        nudge = f"Your answer does not match the schema: {fault}. Reply with the corrected JSON alone."
    else:
        return None
    if 1 + sum(1 for _ in takewhile(lambda turn: not turn.results, turns)) >= BAD_REPLIES:
        raise Stuck(f"{reply.model} kept giving {what}.")
    return nudge


def nudge_for_calls(entries: Sequence[Entry]) -> str | None:
    """None if the latest tool calls look like progress."""
    earlier = _turns(entries)
    turns = list(islice(earlier, LONGEST_CYCLE + 1))
    if not turns or not (turns[0].is_invalid or any(map(turns[0].repeats, turns[1:]))):
        return None
    turns += islice(earlier, LONGEST_CYCLE * CYCLES_TO_STOP - len(turns))
    model = turns[0].reply.model
    invalid = takewhile(lambda turn: turn.is_invalid, turns)
    if len(list(invalid)) >= INVALID_TURNS:
        raise Stuck(f"{model} kept making calls that could not be run. The last: {turns[0].results[0].text}")
    cycles = max(1 + _repeats(turns, period) // period for period in range(1, LONGEST_CYCLE + 1))
    if cycles >= CYCLES_TO_STOP:
        raise Stuck(f"{model} was stuck in a loop, repeating {turns[0].calls[0][0]}.")
    return _LOOPING if cycles >= CYCLES_TO_NUDGE else None


def _repeats(turns: Sequence[Turn], period: int) -> int:
    return sum(takewhile(bool, map(Turn.repeats, turns, turns[period:])))


def _turns(entries: Sequence[Entry]) -> Iterator[Turn]:
    """Newest first, back to the last message that gave the model something new."""
    results: list[ToolResult] = []
    for message in newest_first(entries):
        if isinstance(message, ToolResult):
            results.append(message)
        elif isinstance(message, Reply):
            yield Turn(message, results)
            results = []
        elif message.kind != "nudge":
            return
