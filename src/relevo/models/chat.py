"""The Chat Completions wire, as OpenAI and the servers that follow it speak it."""

import json
import re
from collections.abc import Callable, Sequence

from msgspec.structs import asdict

from relevo.domain.messages import Image, Message, Reply, Stop, ToolResult, ToolSpec, User
from relevo.domain.options import Effort
from relevo.domain.usage import PricedTokens
from relevo.models import families
from relevo.models.conversation import Post, Terms, Wire
from relevo.models.encoding import Json, call_id, dump, filled, is_object, valid
from relevo.models.messages import CACHED
from relevo.models.partial_reply import PartialCall, PartialReply, as_text
from relevo.models.providers import Endpoint
from relevo.models.think_tags import ThinkTags

STOPS: dict[str, Stop] = {"length": "cut", "model_length": "cut", "max_tokens": "cut", "content_filter": "refused"}
REASONING_FIELDS = ("reasoning_content", "reasoning")
SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")  # Gemini's, directly and through LiteLLM
NO_THINKING = {"type": "thinking", "thinking": "", "signature": ""}
# Gemini refuses a call that has no signature, and names this one for calls that it did not make.
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class PartialChatReply(PartialReply):
    def __init__(self, endpoint: Endpoint, on_text: Callable[[str], None] | None) -> None:
        super().__init__(endpoint, on_text)
        self._by_index: dict[object, PartialCall] = {}
        self._signatures: dict[str, Json] = {}  # by the call's position
        self._reasoning: dict[str, list[str]] = {}  # by the field that it came in
        self._blocks: list[Json] = []
        self._tags = ThinkTags()
        self._details: list[Json] = []
        self._refused = False

    def read(self, event: Json) -> None:
        if tier := event.get("service_tier"):
            self.is_flex = tier == "flex"
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            read, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
            # Gemini leaves its thinking out of completion_tokens, but bills it.
            written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
            stored = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
            self.count(read, written, details.get("cached_tokens"), stored)
            if self.endpoint.provider == "openrouter":
                self._read_cost(usage)
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if content := delta.get("content") or delta.get("refusal"):
                self.say(self._tags.without_thinking(_text(content)))
                self._refused |= bool(delta.get("refusal"))
            for field in REASONING_FIELDS:
                if isinstance(delta.get(field), str):
                    self._reasoning.setdefault(field, []).append(delta[field])
            for piece in delta.get("thinking_blocks") or ():
                self._read_block(piece)
            for piece in delta.get("reasoning_details") or ():
                self._read_detail(piece)
            for piece in delta.get("tool_calls") or ():
                self._read_call(piece)
            if (reason := choice.get("finish_reason")) in ("error", "insufficient_system_resource", "abort"):
                self.fail(choice.get("error") or f"finish reason {reason}")
            elif reason:
                self.stop = "refused" if self._refused else STOPS.get(reason, "end")

    def reply(self) -> Reply:
        self.say(self._tags.rest())
        return super().reply()

    def _read_cost(self, usage: Json) -> None:
        """With the user's own key at the provider behind it, OpenRouter's `cost` is only its fee."""
        behind = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
        parts = usage.get("cost"), behind
        if self.tokens and all(isinstance(part, int | float) and 0 <= part < 1e6 for part in parts):
            self.tokens = PricedTokens(**asdict(self.tokens) | {"cost": usage["cost"] + behind})

    def _read_block(self, piece: Json) -> None:
        """LiteLLM streams Claude's thinking in pieces. The one with the signature may repeat all the text."""
        last = self._blocks[-1] if self._blocks else {}
        if "data" in piece or "thinking" not in last or last["signature"]:
            self._blocks.append(piece if "data" in piece else (last := dict(NO_THINKING)))
        if "data" not in piece:
            text, last["signature"] = piece.get("thinking") or "", piece.get("signature") or ""
            last["thinking"] += "" if last["signature"] and text == last["thinking"] else text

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
        """Reasoning goes back in the field that it came in. Where it came twice, the signed form is enough."""
        message: Json = {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if blocks := [block for block in self._blocks if block.get("signature") or block.get("data")]:
            message = {"thinking_blocks": blocks}
        elif self._details:
            message.pop("reasoning", None)
            message["reasoning_details"] = self._details
        return {"message": message, "calls": self._signatures} if message or self._signatures else None


def _text(content: str | list[Json] | None) -> str:
    """Mistral streams a list of parts, of which some are its thinking."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def _is_another(call: PartialCall, given_id: object, arguments: str) -> bool:
    return bool(given_id and given_id != call.id) or bool(arguments and is_object("".join(call.arguments)))


class Chat(Wire):
    path, reply_type = "/chat/completions", PartialChatReply

    def __init__(self, endpoint: Endpoint, post: Post, system: str, tools: Sequence[ToolSpec], terms: Terms) -> None:
        super().__init__(endpoint, post, system, tools, terms)
        self._results_due = 0
        self._unshown: list[Image] = []
        wants = re.search(families.WANTS_REASONING_BACK, self.name) and endpoint.provider not in ("groq", "ollama")
        self._no_reasoning: Json = {"reasoning_content": ""} if wants else {}  # for a turn that has none

    def tool(self, tool: ToolSpec) -> Json:
        function: Json = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function | ({"strict": False} if self._may_become_responses else {})}

    def standing(self) -> Json:
        if self.endpoint.provider == "openrouter" and self.endpoint.wire == "chat" and (prices := self.terms.prices):
            # It chooses among providers whose prices differ, and the call is reserved at ours.
            most = {"prompt": max(each.input for each in prices), "completion": max(each.output for each in prices)}
            return {"provider": {"max_price": most}}
        key = self.cache_key() if self.endpoint.provider in ("openai", "azure") else {}
        return key | {"store": False} if self._may_become_responses else key

    def effort(self, effort: Effort) -> Json:
        if self.endpoint.provider == "openrouter" and self.endpoint.wire == "chat":
            return {"reasoning": {"effort": effort}}
        return {"reasoning_effort": effort}

    def output(self, schema: Json) -> Json:
        described = {"name": "answer", "schema": schema, "strict": True}
        return {"response_format": {"type": "json_schema", "json_schema": described}}

    def image(self, media_type: str, data: str) -> Json:
        return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}

    def opening(self, system: str) -> Json:
        fields: Json = {"stream_options": {"include_usage": True}}
        if self._marks_cache:
            fields |= CACHED
        return fields | {"messages": [{"role": "system", "content": system}] if system else []}

    def body(self, ending: bytes, *, cached: bool = True) -> bytes:
        body = super().body(ending)
        return body.replace(b"," + dump(CACHED)[1:-1], b"", 1) if self._marks_cache and not cached else body

    @property
    def _marks_cache(self) -> bool:
        return (
            self.endpoint.provider == "openrouter" and self.endpoint.wire == "chat" and "claude" in self.endpoint.name
        )

    def cap(self, max_output: int) -> Json:
        # OpenAI's own models refuse the old field, wherever they are served; Ollama and others ignore the new one.
        theirs = self.endpoint.provider == "openai" and re.search(families.OPENAI, self.name)
        return {"max_completion_tokens" if theirs else "max_tokens": max_output}

    def items(self, message: Message) -> list[Json]:
        match message:
            case User():
                return [{"role": "user", "content": self.content(filled(message.text), message.images)}]
            case ToolResult():
                result = {"role": "tool", "tool_call_id": call_id(message.call_id), "content": filled(message.text)}
                return [result, *self._images_after(message)]
        kept = self.kept(message) or {"message": {}, "calls": {}}
        if "reasoning_content" in kept["message"]:
            self._no_reasoning = {"reasoning_content": ""}
        reasoning, self._results_due = kept["message"] or self._no_reasoning, len(message.calls)
        if not message.calls:
            return [{"role": "assistant", "content": filled(message.text), **reasoning}]
        signatures = kept["calls"] or ({"0": UNSIGNED} if self._is_gemini else {})
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | signatures.get(str(position), {})
            for position, call in enumerate(map(valid, message.calls))
        ]
        text = message.text if message.text.strip() else None
        return [{"role": "assistant", "content": text, "tool_calls": calls, **reasoning}]

    def without_reasoning(self, body: bytes) -> bytes:
        request = json.loads(body)
        for message in request["messages"]:
            for field in REASONING_FIELDS:
                message.pop(field, None)
        return dump(request)

    def _images_after(self, result: ToolResult) -> list[Json]:
        """Here a result is text alone, and nothing may come between a reply's results."""
        self._unshown += result.images
        self._results_due -= 1
        if self._results_due > 0 or not self._unshown:
            return []
        images, self._unshown = self._unshown, []
        return [{"role": "user", "content": self.content("[The images of those results, in order.]", images)}]

    @property
    def _may_become_responses(self) -> bool:
        """LiteLLM moves OpenAI's newer models to that wire, where tools are strict and replies stored by default."""
        is_theirs = self.endpoint.provider == "azure" or (
            self.endpoint.provider == "openai" and bool(re.search(families.OPENAI, self.name))
        )
        return self.endpoint.wire == "litellm" and is_theirs

    @property
    def _is_gemini(self) -> bool:
        return self.endpoint.provider == "gemini" and self.endpoint.wire == "chat"
