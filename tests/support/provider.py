"""A scripted model provider on loopback: three wires over real HTTP, with its own books.

with Provider() as provider:
    provider.on("fix the sum", call("read_file", path="sum.py"), "Fixed.")
    ...  # run anything with provider.env
    assert provider.billed == ...
"""

import json
import math
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.provider_requests import READERS, Malformed
from support.provider_streams import WRITERS

from relevo.agent.probes import PROBE

NO_TOOLS_TEXT = "This is what I have so far."


@dataclass
class Answer:
    text: str = ""
    calls: tuple = ()  # (name, arguments) pairs; arguments given as a str are sent as they are
    ids: tuple | None = None  # one for each call; None in place of an id sends none
    cut: bool = False  # stop as if at the output cap
    stop: str | None = None  # any other stop reason, in the wire's own word
    status: int = 200  # anything else refuses the call, which costs nothing
    code: str = "scripted_error"
    message: str = "The script refuses this request."
    body: dict | None = None  # of a refusal, in place of the usual one
    headers: dict = field(default_factory=dict)
    delay: float = 0  # seconds before the response starts
    stall: float = 0  # seconds of silence in the middle of the stream
    drop: bool = False  # close the connection in the middle of the stream
    hang_up: bool = False  # close it with no byte of answer, and bill the input
    unfinished: bool = False  # end the stream in good order, but in the middle
    error: str | None = None  # the code of an error event that ends the stream in the middle
    no_usage: bool = False
    model: str | None = None  # the name that the reply gives
    fill_output: bool = False  # bill the whole output cap
    cached: int = 0  # input tokens reported as read from the cache
    thinking: str = ""  # sent as the wire's signed or encrypted reasoning
    events: list | None = None  # these events (dicts, or bytes as they are) in place of the stream


def calls(*wanted, ids=None):
    return Answer(calls=wanted, ids=ids)


def call(name, /, **arguments):
    return calls((name, arguments))


class Provider:
    """`requests` holds every well-formed request; `refused` says why each other one got a 400."""

    def __init__(self, tls=None):
        self.requests, self.refused = [], []
        self.latency, self.bytes_per_token = 0, 4
        self.active = self.peak = self.connections = 0
        self.pages = {}  # other paths -> JSON, (status, JSON), or a function of the body that gives either
        self.closing = threading.Event()
        self._scripts, self._lock = {}, threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.env = {
            "RELEVO_MODEL": "openai/scripted",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "sk-dummy-openai-4f9c2e71b8",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "sk-ant-dummy-7d3a91c05e",
        }

    def __enter__(self):
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.is_open = False
        socket.create_connection(self._server.server_address).close()  # to wake it, so that it need not poll
        self._accepting.join()
        self._server.server_close()

    def _accept(self):
        while self._server.is_open:
            self._server.handle_request()

    def on(self, marker, *replies):
        """Script the conversations whose first user message holds `marker`. Scripting it again replaces the script."""
        self._scripts[marker] = replies

    def of(self, marker):
        return [request for request in self.requests if request.marker == marker]

    @property
    def billed(self):
        return sum(request.billed for request in self.requests)

    def _answer(self, request):
        with self._lock:
            request.marker = next((marker for marker in self._scripts if marker in request.prompt), None)
            if request.marker is None and request.prompt == PROBE:
                request.marker, self._scripts[PROBE] = PROBE, ("OK",)
            if request.marker is None:
                raise Malformed(f"no script matches {request.prompt[:200]!r}")
            request.time, request.number = time.monotonic(), len(self.requests)
            self.requests.append(request)
        script = self._scripts[request.marker]
        answer = script[min(request.turn, len(script) - 1)]
        answer = answer(request) if callable(answer) else answer
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.calls and not request.tools:
            answer = replace(answer, text=NO_TOOLS_TEXT, calls=(), ids=None)
        return answer if answer.status != 200 else self._bill(request, answer)

    def _bill(self, request, answer):
        """Charge before a byte is sent, as a provider does for a caller that dies, and hold the reply to the cap."""
        room = int(request.max_output * self.bytes_per_token)
        written = [(name, args if isinstance(args, str) else json.dumps(args)) for name, args in answer.calls]
        size = len(answer.text) + sum(len(arguments) for _, arguments in written)
        if size > room:
            written = [(name, arguments[: min(room, len(arguments) // 2)]) for name, arguments in written]
            answer = replace(answer, text=answer.text[:room], cut=True)
        used = max(1, math.ceil(size / self.bytes_per_token))
        request.input_tokens = math.ceil(request.size / self.bytes_per_token)
        request.output_tokens = request.max_output if answer.fill_output else min(used, request.max_output)
        ids = answer.ids or [f"call_{request.number}_{i}" for i in range(len(written))]
        return replace(answer, calls=written, ids=ids, model=answer.model or request.model)

    def _count(self, change):
        with self._lock:
            self.active += change
            self.peak = max(self.peak, self.active)


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048
    is_open = True

    def verify_request(self, *_):
        return self.is_open


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.provider = self.server.provider
        with self.provider._lock:
            self.provider.connections += 1
        with suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        self._page(None)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionResetError
        wire = next((wire for wire in READERS if self.path.partition("?")[0].endswith(wire)), None)
        if wire is None:
            return self._page(json.loads(data))
        self.provider._count(+1)
        try:
            last_bytes = self._serve(wire, data)
        finally:
            self.provider._count(-1)  # before the client can know that the call is over, so `peak` is exact
        return self.wfile.write(last_bytes)

    def _serve(self, wire, data):
        try:
            request = READERS[wire](data)
            request.path, request.headers = self.path, self.headers
            answer = self.provider._answer(request)
        except Malformed as reason:
            self.provider.refused.append(str(reason))
            answer = Answer(status=400, code="invalid_request_error", message=str(reason))
        self.provider.closing.wait(self.provider.latency + answer.delay)
        if answer.status != 200:
            error = {"type": answer.code, "code": answer.code, "message": answer.message}
            return self._json(answer.status, answer.body or {"type": "error", "error": error}, answer.headers)
        if answer.hang_up:
            request.output_tokens, self.close_connection = 0, True
            return b""
        first, rest = (answer.events, []) if answer.events is not None else WRITERS[wire](request, answer)
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **answer.headers})
        self.wfile.write(_chunks(first))
        self.provider.closing.wait(answer.stall)
        if answer.drop:
            self.close_connection = True
            return b""
        if answer.error:
            rest = [{"type": "error", "error": {"type": answer.error, "code": answer.error, "message": answer.message}}]
        return _chunks([] if answer.unfinished else rest) + b"0\r\n\r\n"

    def _page(self, body):
        page = self.provider.pages.get(self.path, (404, {"error": "not found"}))
        page = page(body) if callable(page) else page
        status, value = page if isinstance(page, tuple) else (200, page)
        self.wfile.write(self._json(status, value, {}))

    def _json(self, status, value, headers):
        data = json.dumps(value).encode()
        self._start(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        return data

    def _start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


def _chunks(events):
    return b"".join(b"%x\r\n%s\r\n" % (len(data), data) for data in map(_frame, events))


def _frame(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
