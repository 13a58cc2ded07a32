"""What settings can say about a model or its provider."""

from typing import Annotated

from msgspec import Meta, Struct

Size = Annotated[int, Meta(ge=1, le=10**12)]
UsdPerMillion = Annotated[float, Meta(ge=0, le=1_000_000)]  # the bounds also refuse NaN and infinity


class GivenFacts(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each fact given here overrides what Relevo knows of the model."""

    context_window: Size | None = None
    max_output: Size | None = None
    input_price: UsdPerMillion | None = None
    output_price: UsdPerMillion | None = None
    cache_read_price: UsdPerMillion | None = None
    cache_write_price: UsdPerMillion | None = None


class RateLimit(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    requests_per_minute: Size | None = None
    tokens_per_minute: Size | None = None
