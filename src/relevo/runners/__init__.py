"""The ways to do a task, behind one interface."""

from collections.abc import Awaitable, Callable

from relevo.agent.job import Job
from relevo.agent.loop import Agent
from relevo.domain.plan import OWN_AGENT
from relevo.domain.runs import Outcome

Runner = Callable[[Job], Awaitable[Outcome]]
"""Does a claimed task. It is called again after a crash, a wait or a retry, and goes on from the job's journal."""


async def run_agent(job: Job) -> Outcome:
    return await Agent(job).run()


BUILT_IN: dict[str, Runner] = {OWN_AGENT: run_agent}
