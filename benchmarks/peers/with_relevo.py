"""Relevo through its public interface, with its default durability. It always streams."""

import asyncio
import os
from contextlib import asynccontextmanager

import relevo
from benchmarks.peers import work


@asynccontextmanager
async def opened(tool):
    tools = [relevo.tool(work.awaitable(tool), read_only=tool is work.read_page)]
    env = {**os.environ, "RELEVO_HIDE_OUTPUT_ABOVE": "1000000000"}  # it sends the whole history, as the peers do
    limits = {"max_turns": work.MOST_TURNS, "max_cost": 100}
    async with relevo.Relevo(model=f"openai/{work.MODEL}", tools=tools, env=env, **limits) as api:
        yield Contestant(api)


class Contestant:
    def __init__(self, api):
        self._api = api

    async def run(self, name, prompt):
        return _answer(await self._api.run(prompt))

    async def resume(self, name):
        runs = await self._api.runs()
        run = await self._api.get(next(run.run_id for run in runs if f"<{name} " in run.request))
        return _answer(await (await run.resume()).result())

    async def share_limit(self, prompts, tokens):
        tasks = [{"name": f"part{n}", "role": "researcher", "objective": prompt} for n, prompt in enumerate(prompts)]
        await self._api.run(plan=tasks, max_tokens=tokens, concurrency=len(tasks))

    async def serve(self, prompts):
        """Queue the runs, then work on them all in one worker."""
        runs = [await self._api.start(prompt, detach=True) for prompt in prompts]
        await self._api.worker(slots=len(runs))
        return [_answer(result) for result in await asyncio.gather(*(run.result() for run in runs))]


def _answer(result):
    assert result.status == "complete" and result.usage.cost_usd, result
    return result.answer
