"""Reads a request of each wire into one shape, and refuses what a real provider would."""

import base64
import io
import re
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from PIL import Image

_IMAGE = re.compile(rb'image/(\w+)(?:;base64,|","data":")([^"]+)')


class Malformed(Exception):
    pass


@dataclass
class Request:
    body: dict = field(repr=False)
    model: str
    max_output: int
    tools: list  # names of the tools that may be called now
    size: int  # bytes of the system prompt, tools and messages
    system: str = field(default="", repr=False)
    history: list = field(default_factory=list, repr=False)  # (kind, text): user, assistant, call or result
    images: list = field(default_factory=list, repr=False)
    turn: int = 0  # assistant messages so far
    marker: str | None = None
    number: int = 0
    time: float = 0  # time.monotonic() on arrival
    path: str = ""
    headers: object = field(default=None, repr=False)
    input_tokens: int = 0
    output_tokens: int = 0
    _unanswered: list = field(default_factory=list, repr=False)
    _ids: set = field(default_factory=set, repr=False)

    @property
    def billed(self):
        return self.input_tokens + self.output_tokens

    @cached_property
    def prompt(self):
        return next(text for kind, text in self.history if kind == "user")

    @property
    def results(self):
        return [text for kind, text in self.history if kind == "result"]

    @property
    def text(self):
        """All that the model can read, but for the tools' descriptions."""
        return "\n".join([self.system, *(text for _, text in self.history)])

    def _user(self, text):
        if text.startswith(("<system-reminder>", "<environment_context>")):  # what the coding programs add
            self.system += text
            return
        self._all_answered()
        self.history.append(("user", text))

    def _assistant(self):
        self._all_answered()
        _need(self.history, "the first message must be the user's")
        self.turn += 1

    def _call(self, id, name, arguments):
        _need(id and id not in self._ids, f"tool call id {id!r} is missing or repeated")
        _need(re.fullmatch(r"[\w-]{1,64}", id, re.ASCII), f"bad tool call id {id!r}")
        _need(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"bad tool name {name!r}")
        _need(isinstance(_decode(arguments), dict), "tool arguments must be a JSON object")
        self._ids.add(id)
        self._unanswered.append(id)
        self.history.append(("call", f"{name} {arguments}"))

    def _result(self, id, text):
        _need(id in self._unanswered, f"tool result {id!r} answers no open call")
        self._unanswered.remove(id)
        self.history.append(("result", text))

    def _all_answered(self):
        _need(not self._unanswered, f"tool calls {self._unanswered} have no result")

    def _done(self):
        self._all_answered()
        _need(self.history and self.history[-1][0] in ("user", "result"), "the last message must be the user's")
        return self


def _need(condition, reason):
    if not condition:
        raise Malformed(reason)


def _decode(data):
    try:
        return msgspec.json.decode(data)  # strict: half a surrogate pair is an error, as it is at the providers
    except ValueError as error:
        raise Malformed(f"invalid JSON: {error}") from None


def _open(data, *caps):
    body = _decode(data)
    cap = next((body[name] for name in caps if name in body), None)
    if "client_metadata" in body:  # Codex may send no cap, and lists its tools among the input
        offered = [tool for item in body["input"] for tool in item.get("tools", ())]
        cap, named = cap or 32_000, [tool for tool in body.get("tools") or offered if "name" in tool]
        body |= {"tools": named} if named else {}
    _need(type(cap) is int and cap > 0, f"{caps[0]} must be a positive integer")
    _need(body.get("stream") is True, "only streamed requests are served")
    _need(body.get("tools") or not {"tools", "tool_choice"} & set(body), "tools is empty, or tool_choice has no tools")
    forbidden = body.get("tool_choice") in ("none", {"type": "none"})
    tools = [] if forbidden else [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    read = [body[name] for name in ("system", "instructions", "tools", "messages", "input") if name in body]
    sent = b"".join(map(msgspec.json.encode, read))
    request = Request(body, body["model"], cap, tools, len(sent))
    for found in _IMAGE.finditer(sent) if b"base64" in sent else ():
        request.images.append(image := Image.open(io.BytesIO(base64.b64decode(found[2], validate=True))))
        _need(
            image.format.lower() == found[1].decode() and max(image.size) <= 2000, "an image is mistyped or too large"
        )
        request.size += image.width * image.height // 750 * 4 - len(found[2])  # it is billed by its pixels
    return request


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def read_chat(data):
    request = _open(data, "max_completion_tokens", "max_tokens")
    for message in request.body["messages"]:
        text = _text(message.get("content"))
        match message["role"]:
            case "system" | "developer":
                request.system += text
            case "user":
                request._user(text)
            case "tool":
                request._result(message["tool_call_id"], text)
            case _:
                _need(text or message.get("tool_calls"), "an assistant message needs content or tool calls")
                request._assistant()
                request.history.append(("assistant", text))
                for call in message.get("tool_calls") or ():
                    request._call(call["id"], call["function"]["name"], call["function"]["arguments"])
    return request._done()


def read_responses(data):
    request = _open(data, "max_output_tokens")
    _need(request.max_output >= 16, "max_output_tokens must be at least 16")
    request.system = request.body.get("instructions", "")
    previous = "user"
    for item in request.body["input"]:
        kind = item.get("role") or item["type"]
        if kind in ("developer", "system"):
            request.system += _text(item.get("content"))
            continue
        ours = ("user", "function_call_output", "custom_tool_call_output")
        _need(previous != "reasoning" or kind not in ours, "a reasoning item lacks the item that followed it")
        if kind not in ours and previous in ours:
            request._assistant()
        match kind:
            case "user":
                request._user(_text(item["content"]))
            case "function_call_output" | "custom_tool_call_output":
                request._result(item["call_id"], _text(item["output"]))
            case "function_call":
                request._call(item["call_id"], item["name"], item["arguments"])
            case "custom_tool_call":
                request._call(item["call_id"], item["name"], msgspec.json.encode({"input": item["input"]}).decode())
            case "reasoning":
                _need(item.get("encrypted_content"), "a reasoning item that is not stored needs its encrypted_content")
            case _:
                request.history.append(("assistant", _text(item["content"])))
        previous = kind
    return request._done()


def read_messages(data):
    request = _open(data, "max_tokens")
    request.system = _text(request.body.get("system"))
    _need(data.count(b'"cache_control":') <= 4, "at most 4 blocks may have cache_control")
    for message in request.body["messages"]:
        content = message["content"]
        if message["role"] == "system":
            request.system += content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
            continue
        _need(content, "a message must have content")
        if message["role"] == "assistant":
            request._assistant()
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text":
                    _need(block["text"].strip(), "text blocks must not be blank")
                    if message["role"] == "user":
                        request._user(block["text"])
                    else:
                        request.history.append(("assistant", block["text"]))
                case "tool_use":
                    request._call(block["id"], block["name"], msgspec.json.encode(block["input"]).decode())
                case "tool_result":
                    _need(block.get("content") or not block.get("is_error"), "an error result must have content")
                    request._result(block["tool_use_id"], _text(block.get("content")))
                case "thinking":
                    _need(block["signature"] == signature(block["thinking"]), "a thinking block was changed")
        if message["role"] == "user":
            request._all_answered()  # every result belongs in the one message that follows the calls
        else:
            _need(isinstance(content, str) or content[-1]["type"] != "thinking", "thinking cannot end a message")
    return request._done()


def signature(thinking):
    return "signed-" + thinking.encode(errors="surrogatepass").hex()


READERS = {"/chat/completions": read_chat, "/responses": read_responses, "/messages": read_messages}
