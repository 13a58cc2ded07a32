"""LangGraph: `create_agent` on the SQLite checkpointer, synced at each step, with messages stored as deltas.

Its blocking interface, with a thread for each agent, measures faster than its async one.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import before_model
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.peers import work


class State(AgentState):
    # No run here is long enough for a snapshot, which would store the whole history again.
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=1000)]


@asynccontextmanager
async def opened(tool):
    path = str(work.STORE / "checkpoints.db")
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(max_workers=100))
    with SqliteSaver.from_conn_string(path) as saver:
        model = ChatOpenAI(model=work.MODEL, use_responses_api=False)
        yield Contestant(
            lambda *hooks: create_agent(model, [tool], middleware=hooks, state_schema=State, checkpointer=saver)
        )


class Contestant:
    def __init__(self, build):
        self._build, self._agent = build, build()

    async def run(self, name, prompt):
        return await _invoke(self._agent, name, prompt)

    async def resume(self, name):
        return await _invoke(self._agent, name, None)

    async def share_limit(self, prompts, tokens):
        """LangGraph limits calls, not tokens. This is the nearest: its usage counter, read before each call."""
        counter = UsageMetadataCallbackHandler()

        @before_model(can_jump_to=["end"])
        def stop_at_limit(state, runtime):
            spent = sum(usage["total_tokens"] for usage in counter.usage_metadata.values())
            return {"jump_to": "end"} if spent >= tokens else None

        agent = self._build(stop_at_limit).with_config(callbacks=[counter])
        await asyncio.gather(*(_invoke(agent, str(n), prompt) for n, prompt in enumerate(prompts)))


async def _invoke(agent, name, prompt):
    config = {"configurable": {"thread_id": name}, "recursion_limit": 3 * work.MOST_TURNS}
    state = await asyncio.to_thread(
        agent.invoke, prompt and {"messages": [("user", prompt)]}, config, durability="sync"
    )
    return state["messages"][-1].content
