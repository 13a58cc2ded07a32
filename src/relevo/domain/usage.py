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


class Price(Struct, frozen=True):
    """USD per million tokens, for calls whose input is over `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    above: int = 0


class ModelFacts(Struct, frozen=True):
    context_window: int = 128_000
    max_output: int = 8_192
    prices: tuple[Price, ...] = ()  # by rising `above`; none means unknown, never free

    def cost(self, tokens: Tokens) -> float | None:
        if not self.prices:
            return None
        if isinstance(tokens, PricedTokens):
            return tokens.cost
        price = self._tiers(tokens.input)[-1]
        fresh = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
        cached = tokens.cache_read * price.cache_read + tokens.cache_write * price.cache_write
        return (fresh * price.input + cached + tokens.output * price.output) / 1e6

    def dearest(self, input_tokens: int) -> tuple[float, float]:
        """The most that one input and one output token can cost in a call of up to this size."""
        tiers = self._tiers(input_tokens)
        reading = max((max(price.input, price.cache_read, price.cache_write) for price in tiers), default=0)
        return reading / 1e6, max((price.output for price in tiers), default=0) / 1e6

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
