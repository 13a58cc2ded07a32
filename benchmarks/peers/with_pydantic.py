"""Pydantic AI on DBOS: each run is a workflow, and each model call and tool call is a step, kept in SQLite."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, RunUsage, UsageLimitExceeded, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel

from benchmarks.peers import work


@asynccontextmanager
async def opened(tool):
    path = work.STORE / "dbos.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")  # as durable as the default journal, with fewer syncs
    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    tools = [DBOS.step()(work.awaitable(tool))]
    contestant = Contestant(
        Agent(OpenAIChatModel(work.MODEL), name="agent", tools=tools, capabilities=[DBOSDurability()])
    )
    DBOS.launch()
    yield contestant
    DBOS.destroy()


class Contestant:
    def __init__(self, agent):
        shared = RunUsage()

        @DBOS.workflow()
        async def job(prompt):
            return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=work.MOST_TURNS))).output

        @DBOS.workflow()
        async def limited_job(prompt, tokens):
            with suppress(UsageLimitExceeded):
                limits = UsageLimits(request_limit=None, total_tokens_limit=tokens)
                await agent.run(prompt, usage=shared, usage_limits=limits)

        self._job, self._limited_job = job, limited_job

    async def run(self, name, prompt):
        with SetWorkflowID(name):
            return await self._job(prompt)

    async def resume(self, name):
        """Launching has already recovered the workflow."""
        return await (await DBOS.retrieve_workflow_async(name)).get_result()

    async def share_limit(self, prompts, tokens):
        await asyncio.gather(*(self._limited_job(prompt, tokens) for prompt in prompts))
