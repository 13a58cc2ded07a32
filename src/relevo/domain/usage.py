"""Tokens, prices and what they add up to."""

from msgspec import Struct


class Tokens(Struct, frozen=True, array_like=True):
    """A provider's count for one call. `input` includes both kinds of cached tokens."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


class PricedTokens(Tokens, frozen=True):
    """A count that came with what the provider charged, in USD."""

    cost: float = 0


class FlexTokens(Tokens, frozen=True):
    """The count of a call that the half-price tier served."""


class Price(Struct, frozen=True, omit_defaults=True):
    """USD per million tokens, for calls whose input is over `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    above: int = 0
    flex: "Price | None" = None  # on that tier, where it is listed


class ModelFacts(Struct, frozen=True):
    context_window: int = 128_000
    max_output: int = 8_192
    prices: tuple[Price, ...] = ()  # by rising `above`; none means unknown, never free
    cache_seconds: float = 0  # how long the provider keeps a prompt cached, if that is known

    def cost(self, tokens: Tokens) -> float | None:
        if not self.prices:
            return None
        if isinstance(tokens, PricedTokens):
            return tokens.cost
        price = self._tiers(tokens.input)[-1]
        price = price.flex if isinstance(tokens, FlexTokens) and price.flex else price
        fresh = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
        cached = tokens.cache_read * price.cache_read + tokens.cache_write * price.cache_write
        return (fresh * price.input + cached + tokens.output * price.output) / 1e6

    @property
    def bills_cache_writes(self) -> bool:
        return any(price.cache_write > price.input for price in self.prices)

    def dearest(self, input_tokens: int) -> tuple[float, float]:
        """The most that one input and one output token can cost in a call of up to this size."""
        reading = writing = 0.0
        for price in self._tiers(input_tokens):
            reading = max(reading, price.input, price.cache_read, price.cache_write)
            writing = max(writing, price.output)
        return reading / 1e6, writing / 1e6

    def _tiers(self, input_tokens: int) -> list[Price]:
        return [price for price in self.prices if not price.above or input_tokens > price.above]


class Usage(Struct, frozen=True):
    """What was charged. `unconfirmed_tokens` is the part charged without the provider's word."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    unconfirmed_tokens: int = 0
    cost_usd: float | None = 0.0
    model_calls: int = 0

    @classmethod
    def of(cls, tokens: Tokens, cost: float | None, unconfirmed: int = 0) -> "Usage":
        return cls(tokens.input, tokens.output, tokens.input + tokens.output, tokens.cache_read, unconfirmed, cost, 1)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.total_tokens + other.total_tokens,
            self.cached_tokens + other.cached_tokens,
            self.unconfirmed_tokens + other.unconfirmed_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.model_calls + other.model_calls,
        )
