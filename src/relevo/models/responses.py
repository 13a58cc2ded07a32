"""OpenAI's Responses wire, with nothing stored at the provider."""

from collections.abc import Callable

from relevo.domain.messages import Message, ToolCall, ToolResult, ToolSpec, User
from relevo.domain.options import Effort
from relevo.models.conversation import Wire
from relevo.models.encoding import Json, arrange, call_id, filled
from relevo.models.partial_reply import PartialReply, as_text
from relevo.models.providers import Endpoint

SMALLEST_CAP = 16


class PartialResponsesReply(PartialReply):
    def __init__(self, endpoint: Endpoint, on_text: Callable[[str], None] | None) -> None:
        super().__init__(endpoint, on_text)
        self._layout: list[Json] = []
        self._streamed = self._refused = False

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed = True
                self.say(event["delta"])
            case "response.output_item.added":
                self.open_part(is_unseen=(event.get("item") or {}).get("type") == "reasoning")
            case "response.output_item.done":
                self.close_part()
                self._read_item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._read_ending(event["type"], event["response"])

    def _read_item(self, item: Json) -> None:
        match item["type"]:
            case "reasoning" if item.get("encrypted_content"):
                self._layout.append({"keep": _pick(item, "type", "id", "encrypted_content") | _summary(item)})
            case "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
                self.say("" if self._streamed else text)
                self._streamed = False
                self._refused |= any(part["type"] == "refusal" for part in item["content"])
                self._layout.append({"text": _pick(item, "id", "phase"), "size": len(text)})
            case "function_call":
                self.begin_call(item.get("call_id"), item.get("name")).arguments.append(as_text(item.get("arguments")))
                self._layout.append({"call": _pick(item, "id")})

    def _read_ending(self, ending: str, response: Json) -> None:
        self.is_flex = response.get("service_tier") == "flex"
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cached, stored = details.get("cached_tokens"), details.get("cache_write_tokens")
            self.count(usage.get("input_tokens"), usage.get("output_tokens"), cached, stored)
        if ending == "response.failed":
            self.fail(response.get("error") or "the response failed")
        if self._refused or (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            self.stop = "refused"
        else:
            self.stop = "end" if ending == "response.completed" else "cut"

    def kept(self) -> list[Json] | None:
        return self._layout if any("keep" in slot or "phase" in slot.get("text", ()) for slot in self._layout) else None


def _pick(item: Json, *fields: str) -> Json:
    return {field: item[field] for field in fields if item.get(field)}


def _summary(item: Json) -> Json:
    return {"summary": item.get("summary") or []}  # required, even when empty


class Responses(Wire):
    path, reply_type, text_type = "/responses", PartialResponsesReply, "input_text"

    def tool(self, tool: ToolSpec) -> Json:
        # Strict is the default here, and would make every optional argument required.
        described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **described, "strict": False}

    def opening(self, system: str) -> Json:
        return {**({"instructions": system} if system else {}), "input": []}

    def standing(self) -> Json:
        return {"store": False} | self.cache_key()

    def effort(self, effort: Effort) -> Json:
        return {"reasoning": {"effort": effort}}

    def output(self, schema: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}}

    def image(self, media_type: str, data: str) -> Json:
        return {"type": "input_image", "image_url": f"data:{media_type};base64,{data}", "detail": "high"}

    def cap(self, max_output: int) -> Json:
        return {"max_output_tokens": max(SMALLEST_CAP, max_output)}

    def items(self, message: Message) -> list[Json]:
        match message:
            case User():
                return [{"role": "user", "content": self.content(filled(message.text), message.images)}]
            case ToolResult():
                output = self.content(filled(message.text), message.images)
                return [{"type": "function_call_output", "call_id": call_id(message.call_id), "output": output}]
        return [_item(part, fields) for part, fields in arrange(message, self.kept(message) or [])]


def _item(part: str | ToolCall | None, fields: Json) -> Json:
    match part:
        case ToolCall():
            return {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": part.arguments,
            } | fields
        case str() if "id" in fields:  # the id ties the message to the reasoning before it
            content = [{"type": "output_text", "text": part, "annotations": []}]
            return {"type": "message", "role": "assistant", "status": "completed", "content": content} | fields
        case str():
            return {"role": "assistant", "content": part} | fields
    return fields
