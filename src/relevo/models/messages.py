"""Anthropic's Messages wire."""

import json
from collections.abc import Callable, Sequence

from relevo.domain.messages import Message, Reply, Stop, ToolCall, ToolResult, ToolSpec, User
from relevo.domain.options import Effort
from relevo.models.conversation import Post, Terms, Wire
from relevo.models.encoding import Json, arrange, call_id, dump, filled
from relevo.models.partial_reply import PartialCall, PartialReply, as_text
from relevo.models.providers import Endpoint

STOPS: dict[str, Stop] = {
    "max_tokens": "cut",
    "model_context_window_exceeded": "cut",
    "schema_enforcement_failed": "cut",
    "pause_turn": "paused",
    "refusal": "refused",
}
CACHED = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = b"," + dump(CACHED)[1:-1]


class PartialMessagesReply(PartialReply):
    def __init__(self, endpoint: Endpoint, on_text: Callable[[str], None] | None) -> None:
        super().__init__(endpoint, on_text)
        self._slots: dict[int, Json] = {}
        self._open_calls: dict[int, PartialCall] = {}
        self._usage: Json = {}

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "message":  # a renewal's whole answer
                self._read_usage(event.get("usage") or {})
                self.stop = "end"
            case "message_start":
                self._read_usage(event["message"].get("usage") or {})
            case "content_block_start":
                self._start(event["index"], event["content_block"])
                self.open_part(is_unseen=event["content_block"]["type"] != "text")
            case "content_block_stop":
                self.close_part()
            case "content_block_delta" if event["index"] in self._slots:
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._read_usage(usage := event.get("usage") or {})
                if reason := event["delta"].get("stop_reason"):
                    self.stop = STOPS.get(reason, "end")
                    if usage.get("output_tokens") is None:  # the opening count alone would undercharge
                        self.tokens = None

    def _start(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text":
                self._slots[index] = {"text": {}, "size": 0}
                self._extend(index, {"type": "text_delta", "text": block.get("text") or ""})
            case "tool_use":
                self._slots[index] = {"call": {}}
                self._open_calls[index] = self.begin_call(block.get("id"), block.get("name"))
                self._open_calls[index].arguments.append(as_text(block.get("input")))
            case "thinking" | "redacted_thinking":
                self._slots[index] = {"keep": block}

    def _extend(self, index: int, delta: Json) -> None:
        slot = self._slots[index]
        match delta["type"]:
            case "text_delta":
                self.say(delta["text"])
                slot["size"] += len(delta["text"])
            case "input_json_delta":
                self._open_calls[index].arguments.append(as_text(delta["partial_json"]))
            case "thinking_delta" | "signature_delta":
                field = delta["type"].removesuffix("_delta")
                slot["keep"][field] = (slot["keep"].get(field) or "") + delta[field]

    def _read_usage(self, usage: Json) -> None:
        self._usage |= {name: count for name, count in usage.items() if count}  # counts are totals so far
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, written, cached, stored = (self._usage.get(name, 0) for name in names)
        self.count(fresh + cached + stored, written, cached, stored)

    def kept(self) -> list[Json] | None:
        # Thinking that was cut off has no signature, and would be refused.
        layout = [slot for slot in self._slots.values() if "keep" not in slot or _is_signed(slot["keep"])]
        return layout if any("keep" in slot for slot in layout) else None


def _is_signed(block: Json) -> bool:
    return bool(block.get("signature") or block.get("data"))


class Messages(Wire):
    """Neighbours of one role share a message, whose list of blocks stays open until the role changes."""

    path, reply_type, no_tools = "/v1/messages", PartialMessagesReply, {"type": "none"}

    def __init__(self, endpoint: Endpoint, post: Post, system: str, tools: Sequence[ToolSpec], terms: Terms) -> None:
        super().__init__(endpoint, post, system, tools, terms)
        self._role = ""
        self._system_end = [self.request.rindex(b"}]")] if system.strip() else []
        self._user_ends: list[int] = []  # where the last block of each user message closes

    def tool(self, tool: ToolSpec) -> Json:
        return {
            "name": tool.name,
            "description": tool.description,
            "input_schema": {"type": "object"} | tool.parameters,
        }

    def opening(self, system: str) -> Json:
        return ({"system": [{"type": "text", "text": system}]} if system else {}) | {"messages": []}

    def cap(self, max_output: int) -> Json:
        return {"max_tokens": max_output}

    def effort(self, effort: Effort) -> Json:
        return {"output_config": {"effort": effort}}

    def output(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def image(self, media_type: str, data: str) -> Json:
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}

    def items(self, message: Message) -> list[Json]:
        match message:
            case User():
                return [*self.places(message.images), {"type": "text", "text": filled(message.text)}]
            case ToolResult():
                block = {
                    "type": "tool_result",
                    "tool_use_id": call_id(message.call_id),
                    "content": self.content(filled(message.text), message.images),
                }
                return [block if message.status == "ok" else block | {"is_error": True}]
        return [_block(part, fields) for part, fields in arrange(message, self.kept(message) or [])]

    def add(self, message: Message) -> None:
        role = "assistant" if isinstance(message, Reply) else "user"
        if role != self._role:
            self.request += b']},{"role":"' if self._role else b'{"role":"'
            self.request += role.encode() + b'","content":['
        elif role == "user":
            self._user_ends.pop()
        super().add(message)
        self._role = role
        if role == "user":
            self._user_ends.append(len(self.request) - 1)
        self.size += 3 * len(BREAKPOINT)

    def renewal(self, start: bytes, options: Json, partial: PartialReply) -> bytes:
        """A cap of 0 writes nothing. It cannot be streamed, or go with an output schema."""
        if "format" in options.get("output_config", ()):
            return super().renewal(start, options, partial)
        partial.is_streamed = False
        return start.replace(b',"stream":true', b"", 1) + b"]," + dump(options | self.cap(0))[1:]

    def body(self, ending: bytes, *, cached: bool = True) -> bytes:
        """Mark the ends of the prompt, of this request, and of the last one, which a long turn would hide.

        A call that nothing will follow has no mark, since writing to the cache costs more.
        """
        cuts = [*self._system_end, *self._user_ends[-2:]] if cached else []
        with memoryview(self.request) as request:
            pieces = [request[start:end].tobytes() for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        pieces[-1] += b"]}" + ending if self._role else ending
        return BREAKPOINT.join(pieces)


def _block(part: str | ToolCall | None, fields: Json) -> Json:
    match part:
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": json.loads(part.arguments)}
        case str():
            return {"type": "text", "text": part}
    return fields
