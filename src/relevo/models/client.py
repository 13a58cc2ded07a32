"""`Models`: the one way in to every provider."""

import re
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from relevo.domain.errors import ModelError, UsageError
from relevo.domain.messages import ToolSpec
from relevo.domain.options import Effort
from relevo.domain.providers import GivenFacts, RateLimit
from relevo.domain.threads import in_own_thread
from relevo.domain.usage import ModelFacts, Price
from relevo.models import families, litellm, ollama, prices
from relevo.models.chat import Chat
from relevo.models.conversation import Conversation, Terms, Wire
from relevo.models.cooldown import Cooldown
from relevo.models.either_wire import ResponsesOrChat
from relevo.models.lessons import Lessons
from relevo.models.messages import Messages
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import PROVIDERS, Endpoint, WireName, default_model, locate, provider_of, with_headers
from relevo.models.responses import Responses
from relevo.models.shared_prefixes import SharedPrefixes

if TYPE_CHECKING:
    from relevo.models.http import Http
    from relevo.models.rates import Rates

WIRES: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses, "messages": Messages}


class Models:
    """One for each process. `silence` is how many seconds a stream may send nothing."""

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        silence: float = 300,
        rate_limits: Mapping[str, RateLimit] = {},
        redis_url: str | None = None,
        cache: Path | None = None,
    ) -> None:
        self._prices = prices.PriceList(cache)
        self.cooldowns = defaultdict[str, Cooldown](Cooldown)  # by provider
        self.shared_prefixes = SharedPrefixes()
        self._env, self._silence = env, silence
        self._limits = {provider.lower(): limit for provider, limit in rate_limits.items()}
        self._endpoints: dict[str, Endpoint] = {}  # of the models that passed `check`
        self._learned: dict[str, Lessons] = {}
        self._connections: Http | None = None
        self._rates: Rates | None = None
        if rate_limits:
            from relevo.models import rates

            self._rates = rates.Rates(self._limits, redis_url)

    async def check(self, model: str) -> None:
        """Raise UsageError if a call to this model could not even be tried."""
        if model not in self._endpoints and locate(model, self._env).wire == "litellm":
            await in_own_thread(self._check, model)  # LiteLLM takes seconds to import
        else:
            self._check(model)

    def _check(self, model: str) -> None:
        if model not in self._endpoints:
            endpoint = locate(model, self._env)
            if endpoint.wire == "litellm":
                litellm.check(endpoint)
            ready = endpoint.key or endpoint.custom or endpoint.is_ollama
            if not ready and (endpoint.wire != "litellm" or litellm.needs_key(endpoint)):
                raise UsageError(f"{model} needs a key. Set {endpoint.key_variable}, or choose another model")
            self._endpoints[model] = endpoint

    def _locate(self, model: str) -> Endpoint:
        return self._endpoints.get(model) or locate(model, self._env)

    def default_model(self) -> str:
        return default_model(self._env)

    def chain(self, root: str, *, writes: bool) -> tuple[str, ...]:
        """The models that a subagent tries in turn: those of the provider's tiers that cost less, then the root's."""
        endpoint = self._locate(root)
        if endpoint.custom or endpoint.wire == "litellm":
            return (root,)
        tiers = [f"{endpoint.provider}/{name}" for name in PROVIDERS[endpoint.provider].tiers[int(writes) :]]
        return (*(model for model in tiers if self._prices.is_cheaper(model, root)), root)

    def open(
        self,
        model: str,
        system: str,
        tools: Sequence[ToolSpec],
        *,
        given: GivenFacts | None = None,
        prices: Sequence[Price] = (),
        effort: Effort | None = None,
        schema: dict[str, Any] | None = None,
        load: Callable[[str], Awaitable[str | None]] | None = None,
    ) -> Conversation:
        """`given` is what settings say of the model. The rest is as in `Terms`."""
        endpoint = self._locate(model)
        endpoint = with_headers(endpoint, given.headers if given else {}, self._env)
        parameters = given.parameters if given else {}
        terms = Terms(
            effort=effort, schema=schema, parameters=parameters, prices=prices, load=load, learned=self._learned
        )
        if endpoint.wire == "litellm":
            return Chat(endpoint, partial(self._stream_by_litellm, model), system, tools, terms)
        self._check(model)
        if ollama.is_local(endpoint):
            return ollama.Ollama(endpoint, self._http, system, tools, terms)

        def over(wire: WireName) -> Wire:
            return WIRES[wire](replace(endpoint, wire=wire), self._http.stream, system, tools, terms)

        if (endpoint.provider, endpoint.wire) != ("openai", "chat") or not re.search(families.OPENAI, endpoint.name):
            return over(endpoint.wire)
        if (is_served := self._learned.get(model, Lessons()).serves_responses) is None:
            return ResponsesOrChat(over("responses"), over("chat"))
        return over("responses" if is_served else "chat")

    async def facts(self, model: str, given: GivenFacts | None = None) -> ModelFacts:
        endpoint, given = self._locate(model), given or GivenFacts()
        endpoint = with_headers(endpoint, given.headers, self._env)  # a bad one is refused before the run starts
        if ollama.is_local(endpoint):
            windows = (await ollama.window(self._http, endpoint), given.context_window)
            smallest = min(filter(None, windows), default=ollama.USUAL_WINDOW)
            return prices.combine(model, given, smallest, (Price(0, 0, 0, 0),))
        window, listed = (None, ()) if prices.is_complete(given) else self._prices[model]
        return prices.combine(model, given, given.context_window or window, listed)

    def service(self, model: str) -> str:
        """A name for what goes down, or runs out, as one: this model, at this address, with this key."""
        endpoint = self._locate(model)
        return f"{model} {zlib.crc32(ascii((endpoint.url, endpoint.key)).encode()):08x}"

    def is_rate_limited(self, model: str) -> bool:
        return provider_of(model) in self._limits

    async def admit(self, model: str, tokens: int) -> None:
        """Wait until the provider's rate limits, if any are set, have room for a call of this size."""
        if self._rates and self.is_rate_limited(model):
            await self._rates.admit(provider_of(model), tokens)

    async def aclose(self) -> None:
        for part in (self._connections, self._rates):
            if part:
                await part.aclose()

    @property
    def _http(self) -> "Http":
        if self._connections is None:
            from relevo.models import http

            self._connections = http.Http(self._silence)
        return self._connections

    async def _stream_by_litellm(self, model: str, _path: str, body: bytes, reply: PartialReply) -> None:
        try:
            await self.check(model)
        except UsageError as error:
            raise ModelError(str(error)) from None  # which frees the call's reservation
        await litellm.stream(self._silence, body, reply)
