"""A model for your own tests. It needs no key and no network."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from relevo.domain.errors import ModelError
from relevo.domain.messages import Message, Reply, ToolCall, ToolSpec
from relevo.domain.providers import GivenFacts
from relevo.domain.results import plain
from relevo.domain.text import BYTES_PER_TOKEN
from relevo.domain.usage import ModelFacts, Price, Tokens
from relevo.models import Conversation, Models
from relevo.models.conversation import USUAL, Manner

__all__ = ["ModelRequest", "ScriptedModel", "call"]


@dataclass(frozen=True)
class ModelRequest:
    system: str
    messages: Sequence[Message]
    tools: Sequence[str]  # the names of those that may be called


def call(tool: str, /, **arguments: object) -> ToolCall:
    """A reply that calls a tool. A list of them is one reply with several calls."""
    return ToolCall("", tool, msgspec.json.encode(plain(arguments)).decode())


class ScriptedModel(Models):
    """Stands for every model of a `Relevo`. Its replies come from a list, in order, or from a function of the request.

    A reply is a text, a `call`, a list of calls, or any other value, which is given as JSON.
    """

    def __init__(
        self,
        replies: Iterable[object] | Callable[[ModelRequest], object | Awaitable[object]],
        *,
        input_price: float = 0,
        output_price: float = 0,
    ) -> None:
        super().__init__({})
        self.requests: list[ModelRequest] = []
        self._script = replies if callable(replies) else iter([replies] if isinstance(replies, str) else replies)
        self._facts = ModelFacts(prices=(Price(input_price, output_price, input_price, input_price),))

    async def check(self, model: str) -> None:
        """Any name will do."""

    def default_model(self) -> str:
        return "scripted/model"

    def chain(self, root: str, *, writes: bool) -> tuple[str, ...]:
        return (root,)

    async def facts(self, model: str, given: GivenFacts | None = None) -> ModelFacts:
        return self._facts

    def open(self, model: str, system: str, tools: Sequence[ToolSpec], **_options: object) -> Conversation:
        return _Conversation(self._reply_to, model, system, tools)

    async def _reply_to(self, request: ModelRequest) -> object:
        self.requests.append(request)
        if callable(self._script):
            reply = self._script(request)
            return await reply if inspect.isawaitable(reply) else reply
        for reply in self._script:
            return reply
        raise ModelError(f"The scripted model has no reply left for call {len(self.requests)}. Add one to its list.")


class _Conversation:
    def __init__(
        self, reply_to: Callable[[ModelRequest], Awaitable[object]], model: str, system: str, tools: Sequence[ToolSpec]
    ) -> None:
        self._reply_to, self._model, self._system, self._tools = reply_to, model, system, tools
        self._messages: list[Message] = []
        self.size = len(msgspec.json.encode([system, tools]))

    def add(self, message: Message) -> None:
        self._messages.append(message)
        self.size += len(msgspec.json.encode(message))

    async def send(
        self,
        max_output: int,
        *,
        use_tools: bool = True,
        on_text: Callable[[str], None] | None = None,
        manner: Manner = USUAL,
    ) -> Reply:
        names = [tool.name for tool in self._tools if use_tools]
        reply = self._as_reply(await self._reply_to(ModelRequest(self._system, list(self._messages), names)))
        if on_text and reply.text:
            on_text(reply.text)
        written = len(reply.text) + sum(len(each.arguments) for each in reply.calls)
        return replace(
            reply, tokens=Tokens(self.size // BYTES_PER_TOKEN, min(max_output, written // BYTES_PER_TOKEN + 1))
        )

    async def renew(self) -> None:
        """It has no cache to keep."""

    def _as_reply(self, given: object) -> Reply:
        if calls := tuple(
            each for each in (given if isinstance(given, list) else [given]) if isinstance(each, ToolCall)
        ):
            return Reply(self._model, calls=calls)
        return Reply(self._model, given if isinstance(given, str) else msgspec.json.encode(plain(given)).decode())
