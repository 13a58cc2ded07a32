"""A model provider on loopback that speaks Chat Completions and follows the script."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any

from relevo.cli.demo.script import KILL_AT, Turn, next_turn
from relevo.domain.text import BYTES_PER_TOKEN

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"


class Provider:
    find_faults: Callable[[], Awaitable[list[str]]]  # set when there is a run to look at

    def __init__(self) -> None:
        self.stalled = False  # it leaves one call unanswered, so that its worker is sure to hold the task
        self.on_stall: Callable[[], None] = lambda: None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Any program on this machine can connect, and workers are killed: a request that makes no sense is dropped.
        with closing(writer), suppress(EOFError, ConnectionError, LookupError, ValueError):
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            messages = json.loads(body)["messages"]
            agent = messages[1]["content"].partition("\n")[0]
            turn = sum(message["role"] == "assistant" for message in messages)
            if (agent, turn) == KILL_AT and not self.stalled:
                self.stalled = True
                self.on_stall()
                await reader.read()
                return
            reply = next_turn(agent, turn, await self.find_faults())
            event = json.dumps(_event(reply, f"call_{turn}", len(body)))
            writer.write(_HEAD + f"data: {event}\n\ndata: [DONE]\n\n".encode())
            await writer.drain()


def _event(reply: Turn, call_id: str, request_bytes: int) -> dict[str, Any]:
    if isinstance(reply, str):
        choice = {"delta": {"content": reply}, "finish_reason": "stop"}
    else:
        call = {"index": 0, "id": call_id, "function": {"name": reply[0], "arguments": json.dumps(reply[1])}}
        choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    sizes = {"prompt_tokens": request_bytes, "completion_tokens": len(str(reply))}
    return {"choices": [choice], "usage": {name: size // BYTES_PER_TOKEN for name, size in sizes.items()}}
