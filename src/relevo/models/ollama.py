"""Ollama's window is often small, and it drops old messages to fit one without saying so."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from relevo.domain.errors import ModelError
from relevo.domain.messages import Reply, ToolSpec
from relevo.models import failures
from relevo.models.chat import Chat
from relevo.models.conversation import USUAL, Manner, Terms
from relevo.models.encoding import Json
from relevo.models.providers import Endpoint

if TYPE_CHECKING:
    from relevo.models.http import Http

USUAL_WINDOW = 4_096
TEMPLATE_TOKENS = 512  # what a chat template may add to a request
SHORTEST_REPLY = 64


def is_local(endpoint: Endpoint) -> bool:
    """Whether Ollama runs the model itself, for free, rather than in its paid cloud."""
    return endpoint.is_ollama and endpoint.host != "ollama.com" and not endpoint.name.endswith((":cloud", "-cloud"))


async def window(http: "Http", endpoint: Endpoint) -> int | None:
    """The window that the server gives this model, which it settles only when it loads it."""
    await http.json(endpoint, "/api/generate", {"model": endpoint.name, "stream": False})
    name = endpoint.name.lower()
    match await http.json(endpoint, "/api/ps"):
        case 200, {"models": list(loaded)}:
            for entry in loaded:
                match entry:
                    case {"name": str(found), "context_length": int(size)} if found.lower() in (name, f"{name}:latest"):
                        return size
    return None


class Ollama(Chat):
    """Refuses a request that would be cut to fit, and keeps the reply from pushing the task out of the window."""

    def __init__(self, endpoint: Endpoint, http: "Http", system: str, tools: Sequence[ToolSpec], terms: Terms) -> None:
        super().__init__(endpoint, http.stream, system, tools, terms)
        self._http = http
        self._window: int | None = None
        self._slack = 0  # by how much the request's bytes exceeded its tokens, when they were last counted

    async def send(
        self,
        max_output: int,
        *,
        use_tools: bool = True,
        on_text: Callable[[str], None] | None = None,
        manner: Manner = USUAL,
    ) -> Reply:
        self._window = self._window or await window(self._http, self.endpoint)
        if self._window and self.size - self._slack + TEMPLATE_TOKENS + max_output > self._window:
            max_output = min(max_output, await self._room(self._window))
        reply = await super().send(max_output, use_tools=use_tools, on_text=on_text, manner=manner)
        if reply.tokens:
            self._slack = self.size - reply.tokens.input
        return reply

    async def _room(self, size: int) -> int:
        """Have the request counted by Ollama's own API, which alone can be told not to cut. It caches the work."""
        request = json.loads(await self.with_images(self.body(b"]}"), self.lessons))
        request |= {"messages": list(map(_native, request["messages"])), "stream": False}
        request |= {"truncate": False, "options": {"num_predict": 1}}
        match await self._http.json(self.endpoint, "/api/chat", request):
            case 200, {"prompt_eval_count": int(count)}:
                if size - count >= SHORTEST_REPLY:
                    return size - count
            case 0, _:
                raise ModelError(f"Ollama at {self.endpoint.host} gave no answer. Check that it runs", "transient")
            case status, answer:
                if (failure := failures.refusal(self.endpoint, status, {}, json.dumps(answer))).kind != "overflow":
                    raise failure
        fix = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH"
        raise ModelError(
            f"The request does not fit the {size:,}-token window of {self.endpoint.model}. {fix}", "overflow"
        )


def _native(message: Json) -> Json:
    for call in message.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    if isinstance(parts := message.get("content"), list):
        message["images"] = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
        message["content"] = "\n".join(part["text"] for part in parts if "text" in part)
    if "reasoning" in message:
        message["thinking"] = message.pop("reasoning")
    return message
