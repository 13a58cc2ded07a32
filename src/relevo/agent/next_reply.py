"""Getting the model's next reply, within the limits on turns and time, the context window and the budget."""

from relevo.agent import compaction, last_call
from relevo.agent.history import History
from relevo.agent.model_calls import USEFUL_OUTPUT, call_model
from relevo.domain.budget import Call, Quote
from relevo.domain.errors import LimitReached, ModelError
from relevo.domain.messages import Reply
from relevo.task.job import Job

OVERFLOWS = 3
SHORT_JOB_TURNS = 4  # until then there is little for a last call to report, and the job may well end by itself
SHORT_OUTPUT = 500


async def next_reply(job: Job, history: History) -> Reply:
    """When the budget is short, hide old tool output, then hold back less, and only then raise LimitReached."""
    job.heed_limits(history.turns)
    if compaction.is_full(history):
        await compaction.compact(job, history, history.facts.context_window)
    overflows, thrifty = 0, False
    while True:
        try:
            return await call_model(job, history.prompt.conversation, _quote(history, thrifty))
        except ModelError as error:
            overflows += 1
            if error.kind != "overflow" or overflows > OVERFLOWS:
                raise
            await compaction.compact(job, history, history.prompt.likely)  # the window is smaller than we knew
        except LimitReached:
            leaner = compaction.leaner(history)
            if history.preview(leaner).bound * 2 <= history.prompt.bound:
                history.restart(leaner)
            elif thrifty or history.turns >= SHORT_JOB_TURNS:
                raise
            else:
                thrifty = True


def _quote(history: History, thrifty: bool) -> Quote:
    facts = history.facts
    output = min(facts.max_output, max(256, (facts.context_window - history.prompt.likely) * 3 // 4))
    call = Call.to(history.model, facts, history.prompt.bound, output)
    if thrifty:
        return Quote(call, min(SHORT_OUTPUT, output), last_call.least_hold(history))
    return Quote(call, min(USEFUL_OUTPUT, output), last_call.hold(history))
