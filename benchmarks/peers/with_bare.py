"""The floor: a loop with no framework, and two synced commits a turn, one for the reply and one for the result."""

import asyncio
import json
import os
import sqlite3
from contextlib import asynccontextmanager, closing
from math import inf

import aiohttp

from benchmarks.peers import work

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS messages (agent TEXT, message TEXT);
"""


@asynccontextmanager
async def opened(tool):
    with closing(sqlite3.connect(work.STORE / "bare.db", isolation_level=None)) as database:
        database.executescript(SCHEMA)
        async with aiohttp.ClientSession(headers={"content-type": "application/json"}) as http:
            yield Contestant(database, http, work.awaitable(tool))


class Contestant:
    def __init__(self, database, http, tool):
        self._database, self._http, self._tool = database, http, tool
        self._tokens_left = inf
        parameters = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
        function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
        self._opening = json.dumps({"model": work.MODEL, "tools": [{"type": "function", "function": function}]})[:-1]

    async def run(self, name, prompt):
        return await self._loop(name, [self._keep(name, {"role": "user", "content": prompt})])

    async def resume(self, name):
        rows = self._database.execute("SELECT message FROM messages WHERE agent = ? ORDER BY rowid", [name])
        return await self._loop(name, [message for (message,) in rows])

    async def share_limit(self, prompts, tokens):
        self._tokens_left = tokens
        await asyncio.gather(*(self.run(str(n), prompt) for n, prompt in enumerate(prompts)))

    async def _loop(self, name, history):
        message = json.loads(history[-1])
        while self._tokens_left > 0:
            if message["role"] != "assistant":
                message = await self._ask(history)
            elif calls := message.get("tool_calls"):
                result = await self._tool(**json.loads(calls[0]["function"]["arguments"]))
                message = {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}
            else:
                return message["content"]
            history.append(self._keep(name, message))
        return None

    async def _ask(self, history):
        body = f'{self._opening}, "messages": [{",".join(history)}]}}'.encode()
        async with self._http.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", data=body) as response:
            reply = await response.json()
        self._tokens_left -= reply["usage"]["total_tokens"]
        return reply["choices"][0]["message"]

    def _keep(self, name, message):
        encoded = json.dumps(message)
        self._database.execute("INSERT INTO messages VALUES (?, ?)", [name, encoded])
        return encoded
