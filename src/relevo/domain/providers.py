"""What settings can say about a model or its provider."""

import json
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

Size = Annotated[int, Meta(ge=1, le=10**12)]
UsdPerMillion = Annotated[float, Meta(ge=0, le=1_000_000)]  # the bounds also refuse NaN and infinity

# Fields of a request that would take it outside what was reserved and recorded, by what they change.
FIXED_FIELDS = {
    "the model": "model models route fallbacks api_base base_url api_key custom_llm_provider",
    "the conversation": (
        "messages input system instructions prompt previous_response_id conversation context_management"
        " cached_content stream stream_options background"
    ),
    "the tools": "tools tool_choice functions function_call mcp_servers container plugins web_search_options",
    "the output cap": "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict",
    "the price": (
        "n best_of candidate_count service_tier speed inference_geo prediction audio modalities cache_control"
        " prompt_cache_options search_parameters max_price num_retries max_retries"
    ),
}
FIXED_HEADERS = ("host", "content-length", "content-type", "transfer-encoding")


class GivenFacts(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each fact given here overrides what Relevo knows of the model."""

    context_window: Size | None = None
    max_output: Size | None = None
    input_price: UsdPerMillion | None = None
    output_price: UsdPerMillion | None = None
    cache_read_price: UsdPerMillion | None = None
    cache_write_price: UsdPerMillion | None = None
    cache_seconds: Annotated[float, Meta(ge=0, le=10**6)] | None = None  # with 0, its cache is not kept warm
    parameters: dict[str, Any] = {}  # sent as they are
    headers: dict[str, str] = {}  # a value may name a ${VARIABLE}

    def __post_init__(self) -> None:
        _check_parameters(self.parameters)
        for name in self.headers:
            if not is_header_name(name) or name.lower() in FIXED_HEADERS:
                raise ValueError(f"has the header {name[:60]!r}, which cannot be set: remove it")


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", name, re.ASCII))


def _check_parameters(parameters: dict[str, Any]) -> None:
    for name, value in parameters.items():
        for what, fields in FIXED_FIELDS.items():
            if name.lower() in fields.split():
                raise ValueError(f"has the parameter {name}, which would change {what}: remove it")
        if isinstance(value, dict) and name in ("extra_body", "google", "options", "provider"):
            _check_parameters(value)
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(f"has the parameter {name[:60]!r}, which JSON cannot hold: put it in quotes") from None


class RateLimit(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    requests_per_minute: Size | None = None
    tokens_per_minute: Size | None = None
