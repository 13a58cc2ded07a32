"""What the three wires share: a request that is encoded once, a message at a time."""

import json
import re
import secrets
import zlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.errors import ModelError
from relevo.domain.messages import Image, Message, Reply, ToolCall, ToolSpec, User
from relevo.domain.options import Effort
from relevo.domain.usage import Price, Tokens
from relevo.models import families, schemas
from relevo.models.encoding import Json, dump, is_object
from relevo.models.failures import MalformedCall
from relevo.models.lessons import Lessons, may_refuse_schema, refuses_images, refuses_reasoning
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import Endpoint

# Sends a body to a path, and feeds the events to the reply.
Post = Callable[[str, bytes, PartialReply], Awaitable[None]]

SCHEMA_FRAMING = 512  # tokens with which a provider may explain an output schema
RENEWAL_OUTPUT = 16  # the least that every wire accepts
UNSEEN = "[An image is left out here, because you cannot be shown it.]"
_PLACE = secrets.token_hex(8)  # marks where an image goes, so that its bytes are loaded only to be sent
_PLACES = re.compile(rf'"{_PLACE}(\d+)"'.encode())


class Manner(Struct, frozen=True):
    """How one call is made."""

    queue_seconds: float = 0  # it asks for the flex tier, and may wait so long for its answer to begin
    on_start: Callable[[], None] | None = None  # for when it has


USUAL = Manner()


class Conversation(Protocol):
    """One byte-stable prefix, for one model."""

    size: int  # bytes of the request as it stands, with each image counted as the most tokens that it can be

    def add(self, message: Message) -> None: ...

    async def send(
        self,
        max_output: int,
        *,
        use_tools: bool = True,
        on_text: Callable[[str], None] | None = None,
        manner: Manner = USUAL,
    ) -> Reply:
        """Make one attempt, or raise ModelError. The reply is not added."""

    async def renew(self) -> Tokens | None:
        """Send the last request again for no reply, so that the provider keeps it cached. Returns what that used."""


class Terms(Struct, frozen=True, kw_only=True):
    """What is asked of a conversation, beside its prompt and tools."""

    effort: Effort | None = None
    schema: Json | None = None  # of the answer
    parameters: Mapping[str, Any] = {}
    prices: Sequence[Price] = ()  # that its calls are reserved at
    load: Callable[[str], Awaitable[str | None]] | None = None  # an image in base64, by its address
    learned: dict[str, Lessons] = {}  # by model, and shared by the whole process


class Wire(ABC):
    path: ClassVar[str]
    reply_type: ClassVar[type[PartialReply]]
    no_tools: ClassVar[object] = "none"
    text_type: ClassVar[str] = "text"

    def __init__(self, endpoint: Endpoint, post: Post, system: str, tools: Sequence[ToolSpec], terms: Terms) -> None:
        self.endpoint, self.terms, self._post, self._tools = endpoint, terms, post, tools
        self.name = endpoint.name.lower()
        self._images: list[Image] = []
        self._loaded: dict[str, str | None] = {}
        self._was_given_images = False  # by the user, who must hear if they cannot be seen
        self._objects_as_text = "gemini" in self.name and (endpoint.provider, endpoint.wire) != ("gemini", "chat")
        fields: Json = {"model": endpoint.name, "stream": True}
        if tools:
            fields["tools"] = [self.tool(self._portable(tool)) for tool in tools]
        # The last field is the list of messages, left open for `add`.
        self.request = bytearray(dump(fields | self.opening(system if system.strip() else "")).removesuffix(b"]}"))
        # Open models' servers hold every reply to a schema, which would leave no way to call a tool.
        has_both = not tools or re.search(families.OPENAI, self.name) or self.name.startswith("claude")
        self._schema = schemas.enforceable(terms.schema) if terms.schema and has_both else None
        self._beside = len(dump(self._schema)) + SCHEMA_FRAMING if self._schema else 0  # tokens outside `request`
        self._standing = self.standing()
        self._sent: tuple[bytes, Json] = b"", {}  # the last request that was answered, and the options that end it
        self.size = len(self.request) + self._beside

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def opening(self, system: str) -> Json: ...

    @abstractmethod
    def items(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def image(self, media_type: str, data: str) -> Json: ...

    @abstractmethod
    def cap(self, max_output: int) -> Json: ...

    @abstractmethod
    def effort(self, effort: Effort) -> Json: ...

    @abstractmethod
    def output(self, schema: Json) -> Json: ...

    def standing(self) -> Json:
        """Fields for every call, which `parameters` may replace. The request so far is its prompt and tools."""
        return {}

    def cache_key(self) -> Json:
        """OpenAI finds a cached prefix dependably only by a key. Conversations that begin alike share one."""
        if not re.search(families.OPENAI, self.name):
            return {}
        return {"prompt_cache_key": f"relevo-{zlib.crc32(self.request):08x}"}

    @property
    def lessons(self) -> Lessons:
        return self.terms.learned.get(self.endpoint.model, _NO_LESSONS)

    @lessons.setter
    def lessons(self, lessons: Lessons) -> None:
        self.terms.learned[self.endpoint.model] = lessons

    def add(self, message: Message) -> None:
        if isinstance(message, User) and message.kind == "task":
            self._was_given_images |= any(not image.has_text for image in message.images)
        data = dump(self.items(message))[1:-1]
        self.request += data if self.request.endswith(b"[") else b"," + data
        self.size = len(self.request) + self._beside

    def content(self, text: str, images: Sequence[Image]) -> str | list[object]:
        return [*self.places(images), {"type": self.text_type, "text": text}] if images else text

    def places(self, images: Sequence[Image]) -> list[Any]:
        self._images += images
        self._beside += sum(families.most_tokens(self.name, image) for image in images)
        return [f"{_PLACE}{number}" for number in range(len(self._images) - len(images), len(self._images))]

    def body(self, ending: bytes, *, cached: bool = True) -> bytes:
        return b"".join((self.request, ending))

    async def with_images(self, body: bytes, lessons: Lessons) -> bytes:
        if not self._images:
            return body
        cannot_see = lessons.sees_no_images or re.search(families.SEES_NO_IMAGES, self.name)
        is_blind = cannot_see and not self._was_given_images
        for image in () if is_blind else self._images:
            if self.terms.load and image.address not in self._loaded:
                self._loaded[image.address] = await self.terms.load(image.address)

        def part(place: re.Match[bytes]) -> bytes:
            image = self._images[int(place[1])]
            data = None if is_blind else self._loaded.get(image.address)
            shown = self.image(image.media_type, data) if data else {"type": self.text_type, "text": UNSEEN}
            return msgspec.json.encode(shown)

        return _PLACES.sub(part, body)

    def without_reasoning(self, body: bytes) -> bytes:
        return body

    def kept(self, reply: Reply) -> Any:
        """The reply's own blocks, if they came from this model over this wire: any other would refuse them."""
        return reply.raw.get(self.endpoint.wire) if reply.raw and reply.model == self.endpoint.model else None

    async def send(
        self,
        max_output: int,
        *,
        use_tools: bool = True,
        on_text: Callable[[str], None] | None = None,
        manner: Manner = USUAL,
    ) -> Reply:
        lessons = known = self.lessons
        cap = lessons.cap(max_output, self.size)
        while True:
            schema = self._schema if use_tools else None  # a last call says what is missing, in its own words
            schema = schema if schema and dump(schema) not in lessons.refused_schemas else None
            options = self._options(cap, use_tools, schema) | ({"service_tier": "flex"} if manner.queue_seconds else {})
            body = await self.with_images(self.body(_ending(options), cached=use_tools), lessons)
            body = self.without_reasoning(body) if lessons.refuses_reasoning else body
            partial = self.reply_type(self.endpoint, on_text)
            partial.cap, partial.queue_seconds, partial.on_start = cap, manner.queue_seconds, manner.on_start
            try:
                await self._post(self.path, body, partial)
                reply = partial.reply()
            except MalformedCall as error:
                return Reply(self.endpoint.model, calls=(error.call,) if use_tools else ())
            except ModelError as error:
                error.reported = partial.tokens
                if lower := lessons.lower_cap(error, cap, self.size):
                    lessons, cap = lower
                elif self._was_given_images and refuses_images(error):
                    raise ModelError(f"{error}. Choose a model that can see the attached images") from None
                elif self._images and refuses_images(error) and not lessons.sees_no_images:
                    lessons = replace(lessons, sees_no_images=True)
                elif refuses_reasoning(error) and not lessons.refuses_reasoning:
                    lessons = replace(lessons, refuses_reasoning=True)
                elif schema and may_refuse_schema(error):
                    lessons = replace(lessons, refused_schemas=lessons.refused_schemas | {dump(schema)})
                else:
                    raise
            else:
                self._sent = body, options
                if lessons is not known:  # only an answer shows that the refusal was understood
                    self.lessons = lessons
                if self._objects_as_text:
                    return replace(reply, calls=tuple(map(self._with_objects, reply.calls)))
                return reply

    async def renew(self) -> Tokens | None:
        body, options = self._sent
        partial = self.reply_type(self.endpoint, None)
        try:
            await self._post(self.path, self.renewal(body.removesuffix(_ending(options)), options, partial), partial)
        except ModelError as error:
            error.reported = partial.tokens
            raise
        return partial.tokens if partial.stop else None

    def renewal(self, start: bytes, options: Json, partial: PartialReply) -> bytes:
        unqueued = {name: value for name, value in options.items() if name != "service_tier"}
        return start + _ending(unqueued | self.cap(RENEWAL_OUTPUT))

    def _options(self, cap: int, use_tools: bool, schema: Json | None) -> Json:
        options, effort = self._standing | self.cap(cap), self.terms.effort
        if not use_tools:
            if self._tools:  # the tools stay, since caches and signatures depend on them
                options["tool_choice"] = self.no_tools
            if re.search(families.THINKS_UNASKED, self.name):  # or thinking could take all of a short call's cap
                effort = "low"
        if effort and not re.search(families.TAKES_NO_EFFORT, self.name):
            options |= self.effort(effort)
        if schema:
            options = _merged(options, self.output(schema))
        return _merged(options, self.terms.parameters)

    def _portable(self, tool: ToolSpec) -> ToolSpec:
        shape = schemas.as_one_object(tool.parameters)
        shape = schemas.with_free_objects_as_text(shape) if self._objects_as_text else shape
        return ToolSpec(tool.name, tool.description, shape)

    def _with_objects(self, call: ToolCall) -> ToolCall:
        tool = next((tool for tool in self._tools if tool.name == call.name), None)
        if tool is None or not is_object(call.arguments):
            return call
        read = schemas.with_free_objects_read(json.loads(call.arguments), schemas.as_one_object(tool.parameters))
        return ToolCall(call.id, call.name, dump(read).decode())


_NO_LESSONS = Lessons()


def _ending(options: Json) -> bytes:
    return b"]," + dump(options)[1:]


def _merged(under: Json, over: Mapping[str, Any]) -> Json:
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(name), dict)
        under = under | {name: _merged(under[name], value) if both else value}
    return under
