"""The Chat Completions wire, as OpenAI and the servers that follow it speak it."""

import re
from collections.abc import Callable

from relevo.domain.messages import Message, Reply, Stop, ToolResult, ToolSpec, User
from relevo.models.conversation import Wire
from relevo.models.encoding import Json, call_id, filled, is_object, valid
from relevo.models.partial_reply import PartialCall, PartialReply, as_text
from relevo.models.providers import Endpoint

STOPS: dict[str, Stop] = {"length": "cut", "model_length": "cut", "max_tokens": "cut", "content_filter": "refused"}
SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")  # Gemini's, directly and through LiteLLM
# Gemini refuses a call that has no signature, and names this one for calls that it did not make.
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class PartialChatReply(PartialReply):
    def __init__(self, endpoint: Endpoint, on_text: Callable[[str], None] | None) -> None:
        super().__init__(endpoint, on_text)
        self._by_index: dict[object, PartialCall] = {}
        self._signatures: dict[str, Json] = {}  # by the call's position
        self._reasoning: list[str] = []
        self._details: list[Json] = []
        self._refused = False

    def read(self, event: Json) -> None:
        if usage := event.get("usage"):
            read, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
            # Gemini leaves its thinking out of completion_tokens, but bills it.
            written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
            stored = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
            self.count(read, written, details.get("cached_tokens"), stored)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            self.say(delta.get("content") or delta.get("refusal"))
            self._refused |= bool(delta.get("refusal"))
            self._reasoning.append(as_text(delta.get("reasoning_content")))
            for piece in delta.get("reasoning_details") or ():
                self._read_detail(piece)
            for piece in delta.get("tool_calls") or ():
                self._read_call(piece)
            if (reason := choice.get("finish_reason")) in ("error", "insufficient_system_resource", "abort"):
                self.fail(choice.get("error") or f"finish reason {reason}")
            elif reason:
                self.stop = "refused" if self._refused else STOPS.get(reason, "end")

    def _read_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name"), as_text(function.get("arguments"))
        call = self._by_index.get(piece.get("index"))
        # Some servers give all calls one index, or none: then a name with a new id or new arguments starts the next.
        if call is None or (name and call.name and _is_another(call, piece.get("id"), arguments)):
            call = self._by_index[piece.get("index")] = self.begin_call(piece.get("id"), name)
        call.id, call.name = call.id or str(piece.get("id") or ""), call.name or str(name or "")
        call.arguments.append(arguments)
        if signature := {field: piece[field] for field in SIGNATURE_FIELDS if piece.get(field)}:
            self._signatures[str(next(i for i, other in enumerate(self.calls) if other is call))] = signature

    def _read_detail(self, piece: Json) -> None:
        """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        if "data" not in piece and last and all(last.get(key) == piece.get(key) for key in ("type", "index")):
            joined = {key: (last.get(key) or "") + piece[key] for key in ("text", "summary") if piece.get(key)}
            last |= {key: value for key, value in piece.items() if value} | joined
        else:
            self._details.append(piece)

    def kept(self) -> Json | None:
        """Reasoning is wanted back only with the calls that it led to."""
        message = {"reasoning_content": "".join(self._reasoning), "reasoning_details": self._details}
        message = {field: value for field, value in message.items() if value}
        return {"message": message, "calls": self._signatures} if self.calls and (message or self._signatures) else None


def _is_another(call: PartialCall, given_id: object, arguments: str) -> bool:
    return bool(given_id and given_id != call.id) or bool(arguments and is_object("".join(call.arguments)))


class Chat(Wire):
    path, reply_type = "/chat/completions", PartialChatReply

    def tool(self, tool: ToolSpec) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function}

    def opening(self, system: str) -> Json:
        fields: Json = {"stream_options": {"include_usage": True}}
        if self.endpoint.provider == "openrouter" and self.endpoint.wire == "chat" and "claude" in self.endpoint.name:
            fields["cache_control"] = {"type": "ephemeral"}
        return fields | {"messages": [{"role": "system", "content": system}] if system else []}

    def cap(self, max_output: int) -> Json:
        # OpenAI's own models refuse the old field, wherever they are served; Ollama and others ignore the new one.
        theirs = self.endpoint.provider == "openai" and re.match(r"(ft:)?(gpt-\d|o\d)", self.endpoint.name)
        return {"max_completion_tokens" if theirs else "max_tokens": max_output}

    def items(self, message: Message) -> list[Json]:
        match message:
            case User():
                return [{"role": "user", "content": filled(message.text)}]
            case ToolResult():
                return [{"role": "tool", "tool_call_id": call_id(message.call_id), "content": filled(message.text)}]
            case Reply(calls=()):
                return [{"role": "assistant", "content": filled(message.text)}]
        kept = self.kept(message) or {"message": {}, "calls": {}}
        signatures = kept["calls"] or ({"0": UNSIGNED} if self._is_gemini else {})
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | signatures.get(str(position), {})
            for position, call in enumerate(map(valid, message.calls))
        ]
        text = message.text if message.text.strip() else None
        return [{"role": "assistant", "content": text, "tool_calls": calls, **kept["message"]}]

    @property
    def _is_gemini(self) -> bool:
        return self.endpoint.provider == "gemini" and self.endpoint.wire == "chat"
