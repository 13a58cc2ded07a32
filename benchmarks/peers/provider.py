"""A Chat Completions provider that costs next to nothing: it parses a history only once, to check it at its end.

It prints its port. `GET /books` gives what it served since it was last asked.
"""

import asyncio
import json
import re
import secrets
import time
from contextlib import suppress

from benchmarks.peers import work

BYTES_PER_TOKEN = 4
OUTPUT_TOKENS = 20
SCRIPT = re.compile(rb"Do the job <(\d+) (\d+) (\w+) ([\d.]+) (\d+)>")
CALL_ID = b'"call_turn'


class Provider:
    def __init__(self, pages):
        self._pages = pages
        self._open_books()

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"GET"):
                    kind, data = "application/json", json.dumps(self._close_books())
                else:
                    length = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                    body = await reader.readexactly(length)
                    if not head.startswith(b"POST /v1/chat/completions"):
                        writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                        continue
                    kind, data = await self._complete(body)
                writer.write(
                    f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(data)}\r\n\r\n{data}".encode()
                )
        writer.close()

    def _open_books(self):
        self._calls = self._tokens = self._finishing = 0
        self._since, self._all_finishing = time.process_time(), asyncio.Event()

    def _close_books(self):
        books = {"calls": self._calls, "tokens": self._tokens, "cpu": time.process_time() - self._since}
        self._open_books()
        return books

    async def _complete(self, body):
        agent, turns, tool, delay, together = SCRIPT.search(body).groups()
        read = len(body) // BYTES_PER_TOKEN
        self._calls += 1
        self._tokens += read + OUTPUT_TOKENS
        last_id = body.rfind(CALL_ID)
        turn = 1 if last_id < 0 else int(body[last_id + len(CALL_ID) :][:4]) + 1
        if turn < int(turns):
            message = _call(turn, tool.decode(), (int(agent) * int(turns) + turn) % len(self._pages))
        else:
            message = {"content": work.answer(self._whole_results(body))}
            await self._gather(int(together))
        if float(delay):
            await asyncio.sleep(float(delay))
        usage = {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS, "total_tokens": read + OUTPUT_TOKENS}
        ends = body[:300] + body[-3000:]
        return _reply(message, usage, streamed=re.search(rb'"stream": ?true', ends) is not None)

    async def _gather(self, agents):
        """Hold each last call until this many agents are making theirs, so that all are in memory at once."""
        self._finishing += 1
        if self._finishing >= agents:
            self._all_finishing.set()
        await self._all_finishing.wait()

    def _whole_results(self, body):
        """A contestant that dropped or shortened its history gets the wrong answer. It may say more before a page."""
        pages = tuple(self._pages)
        return sum(m["role"] == "tool" and m["content"].endswith(pages) for m in json.loads(body)["messages"])


def _call(turn, tool, number):
    function = {"name": tool, "arguments": json.dumps({"number": number})}
    call = {"index": 0, "id": f"call_turn{turn:04}{secrets.token_hex(8)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def _reply(message, usage, streamed):
    message = {"role": "assistant", **message}
    end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    base = {"id": f"chatcmpl-{secrets.token_hex(14)}", "created": int(time.time()), "model": work.MODEL}
    if not streamed:
        whole = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
        return "application/json", json.dumps(base | whole)
    chunks = (
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [end | {"delta": {}}]},
        {"choices": [], "usage": usage},
    )
    events = [*(json.dumps(base | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in events)


async def main():
    server = await asyncio.start_server(Provider(set(work.pages())).serve, "127.0.0.1", 0, backlog=4096, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
