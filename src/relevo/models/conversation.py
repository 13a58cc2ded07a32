"""What the three wires share: a request that is encoded once, a message at a time."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, Protocol

from relevo.domain.errors import ModelError
from relevo.domain.messages import Message, Reply, ToolSpec
from relevo.models.encoding import Json, dump
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import Endpoint

# Sends a body to a path, and feeds the events to the reply.
Post = Callable[[str, bytes, PartialReply], Awaitable[None]]


class Conversation(Protocol):
    """One byte-stable prefix, for one model."""

    size: int  # bytes of the request as it stands

    def add(self, message: Message) -> None: ...

    async def send(
        self, max_output: int, *, use_tools: bool = True, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """Make one attempt, or raise ModelError. The reply is not added."""


class Wire(ABC):
    path: ClassVar[str]
    reply_type: ClassVar[type[PartialReply]]
    no_tools: ClassVar[object] = "none"

    def __init__(self, endpoint: Endpoint, post: Post, system: str, tools: Sequence[ToolSpec]) -> None:
        self.endpoint, self._post, self._has_tools = endpoint, post, bool(tools)
        fields: Json = {"model": endpoint.name, "stream": True}
        if tools:
            fields["tools"] = [self.tool(tool) for tool in tools]
        # The last field is the list of messages, left open for `add`.
        self.request = bytearray(dump(fields | self.opening(system if system.strip() else "")).removesuffix(b"]}"))
        self.size = len(self.request)

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def opening(self, system: str) -> Json: ...

    @abstractmethod
    def items(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def cap(self, max_output: int) -> Json: ...

    def add(self, message: Message) -> None:
        data = dump(self.items(message))[1:-1]
        self.request += data if self.request.endswith(b"[") else b"," + data
        self.size = len(self.request)

    def body(self, ending: bytes) -> bytes:
        return b"".join((self.request, ending))

    def kept(self, reply: Reply) -> Any:
        """The reply's own blocks, if they came from this model over this wire: any other would refuse them."""
        return reply.raw.get(self.endpoint.wire) if reply.raw and reply.model == self.endpoint.model else None

    async def send(
        self, max_output: int, *, use_tools: bool = True, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        options = self.cap(max_output)
        if self._has_tools and not use_tools:  # the tools stay, since caches and signatures depend on them
            options["tool_choice"] = self.no_tools
        partial = self.reply_type(self.endpoint, on_text)
        try:
            await self._post(self.path, self.body(b"]," + dump(options)[1:]), partial)
            return partial.reply()
        except ModelError as error:
            error.reported = partial.tokens
            raise
