"""The scripted provider with Anthropic's prompt cache, billed by its documented rules. Messages wire only.

A request is a row of blocks: tools, system, messages. A mark writes the row up to it, and reads the longest row that an
earlier mark wrote, up to 20 blocks back. An entry can be read once its request has begun to answer, and lives from the
start of the last request that used it. A change of `tool_choice`, thinking or effort voids the messages.
"""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from support.provider import Provider, _Handler
from support.provider_requests import Malformed, read_messages
from support.provider_streams import write_messages

MODEL = "claude-sonnet-5-6"
INPUT, OUTPUT, READ = 2, 10, 0.1  # its prices, in USD for a million tokens
WRITE = {"5m": 2.5, "1h": 4}
LIFETIMES = {"5m": 1, "1h": 12}  # times `lifetime`
LEAST_TOKENS, LOOK_BACK = 512, 20


class Row(NamedTuple):
    digest: str
    tokens: int
    mark: str | None  # the lifetime that it asks for


class Entry(NamedTuple):
    readable: float  # in real time
    used: float  # by the provider's clock
    ttl: str


@dataclass
class Bill:
    marker: str | None
    body: dict
    read: int
    written: dict  # by lifetime
    fresh: int
    output: int = 0

    @property
    def input(self):
        return self.read + sum(self.written.values()) + self.fresh

    @property
    def is_renewal(self):
        return self.body["max_tokens"] == 0

    @property
    def dollars(self):
        writing = sum(WRITE[ttl] * tokens for ttl, tokens in self.written.items())
        return (self.read * READ + writing + self.fresh * INPUT + self.output * OUTPUT) / 1e6

    @property
    def usage(self):
        cached = {"cache_read_input_tokens": self.read, "cache_creation_input_tokens": sum(self.written.values())}
        return {"input_tokens": self.fresh, **cached, "output_tokens": min(1, self.output)}


class CachingProvider(Provider):
    """`lifetime` stands for five minutes of `clock`. With 0, every call misses."""

    def __init__(self, lifetime=300, clock=time.monotonic):
        super().__init__()
        self._server.RequestHandlerClass = _RenewingHandler
        self.lifetime, self.clock, self.bills, self._entries = lifetime, clock, [], {}
        self.renewal_delay = 0
        self.env |= {"RELEVO_MODEL": f"anthropic/{MODEL}", "RELEVO_SUBAGENT_MODEL": f"anthropic/{MODEL}"}

    @property
    def dollars(self):
        return sum(bill.dollars for bill in self.bills)

    def _bill(self, request, answer):
        answer = super()._bill(request, answer)
        bill = self.charge(request.marker, request.body, self.latency + answer.delay)
        bill.output = request.output_tokens
        first, rest = write_messages(request, answer)
        first[0]["message"]["usage"] = bill.usage
        return replace(answer, events=first + rest)

    def charge(self, marker, body, delay):
        rows = _rows(body)
        marks = [at for at, row in enumerate(rows) if row.mark and row.tokens >= LEAST_TOKENS]
        with self._lock:
            now = self.clock()
            reached = {at for mark in marks for at in range(max(0, mark - LOOK_BACK + 1), mark + 1)}
            hits = [at for at in sorted(reached) if self._holds(rows[at].digest, now)]
            for at in hits:
                self._entries[rows[at].digest] = self._entries[rows[at].digest]._replace(used=now)
            read = cached = rows[hits[-1]].tokens if hits else 0
            written = dict.fromkeys(WRITE, 0)
            for row in (rows[at] for at in marks if at not in hits):
                written[row.mark] += max(0, row.tokens - cached)
                cached = max(cached, row.tokens)
                self._entries[row.digest] = Entry(time.monotonic() + delay, now, row.mark)
            self.bills.append(bill := Bill(marker, body, read, written, rows[-1].tokens - cached))
        return bill

    def _holds(self, digest, now):
        entry = self._entries.get(digest)
        return entry and entry.readable <= time.monotonic() and now < entry.used + LIFETIMES[entry.ttl] * self.lifetime


class _RenewingHandler(_Handler):
    def _serve(self, wire, data):
        body, provider = json.loads(data), self.provider
        if body.get("max_tokens") != 0 or body.get("stream") or "format" in body.get("output_config", ()):
            return super()._serve(wire, data)
        try:
            request = read_messages(json.dumps(body | {"stream": True, "max_tokens": 1}).encode())
        except Malformed:
            return super()._serve(wire, data)
        bill = provider.charge(next(each for each in provider._scripts if each in request.prompt), body, 0)
        provider.closing.wait(provider.renewal_delay)
        return self._json(200, {"type": "message", "content": [], "stop_reason": "max_tokens", "usage": bill.usage}, {})


def _rows(body):
    """Each start of the request that ends with a whole block."""
    settings = [body.get("tool_choice", {"type": "auto"}), body.get("thinking"), body.get("output_config")]
    blocks = [("tool", tool) for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    # Claude Code's first system block changes with each request, and is taken to be no part of the prompt.
    blocks += [("system", each) for each in _listed(body.get("system")) if "x-anthropic-billing" not in each["text"]]
    blocks += [([each["role"], settings], block) for each in body["messages"] for block in _listed(each["content"])]
    rows, digest, size = [], hashlib.sha256(body["model"].encode()), 0
    for place, block in blocks:
        text = _text(block)
        digest.update(json.dumps([place, block.get("id") or block.get("tool_use_id"), text]).encode())
        size += len(text.encode())
        rows.append(Row(digest.hexdigest(), size // 4, _ttl(block)))
    rows[-1] = rows[-1]._replace(mark=rows[-1].mark or _ttl(body))
    return rows


def _ttl(marked):
    return marked["cache_control"].get("ttl", "5m") if "cache_control" in marked else None


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(block):
    match block.get("type"):
        case "text":
            return block["text"]
        case "tool_use":
            return block["name"] + json.dumps(block["input"])
        case "tool_result":
            return "".join(map(_text, _listed(block.get("content"))))
    return json.dumps({name: value for name, value in block.items() if name != "cache_control"}, separators=(",", ":"))
