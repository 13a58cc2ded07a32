"""A model's window, output cap and prices: what the user gave, over what `genai-prices` lists."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json, structs

from relevo.domain.providers import GivenFacts
from relevo.domain.usage import ModelFacts, Price
from relevo.models.providers import PROVIDERS, split

Listing = tuple[int | None, tuple[Price, ...]]  # a window and prices

UNKNOWN = ModelFacts()
# No price list has output limits, so these are caps that each family is known to take. The first match counts.
OUTPUT_CAPS = {
    r"gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05|claude-3-(haiku|sonnet|opus)": 4_096,
    r"claude-3[-.]5|gemini-(1|2\.0|exp)": 8_192,
    r"gpt-4o|gpt-[\d.]+-chat|gpt-oss": 16_384,
    r"claude-|gemini-\d|gpt-\d|(^|/)o\d": 32_000,
}
CLAUDE_CACHE_SECONDS = 300
# LiteLLM's names for providers, where genai-prices has others.
PRICED_AS = {"bedrock": "aws", "vertex_ai": "google", "together_ai": "together", "fireworks_ai": "fireworks"}


def is_complete(given: GivenFacts) -> bool:
    return None not in (given.context_window, given.input_price, given.output_price)


def combine(model: str, given: GivenFacts, window: int | None, prices: tuple[Price, ...]) -> ModelFacts:
    window = window or UNKNOWN.context_window
    cap = next((cap for family, cap in OUTPUT_CAPS.items() if re.search(family, model.lower())), UNKNOWN.max_output)
    if given.input_price is not None and given.output_price is not None:
        prices = (_price(model, given.input_price, given.output_price, None, None),)
    mine = {part: getattr(given, f"{part}_price") for part in ("input", "output", "cache_read", "cache_write")}
    changes = {part: price for part, price in mine.items() if price is not None}
    prices = tuple(structs.replace(price, **changes, flex=None) for price in prices) if changes else prices
    usual_seconds = CLAUDE_CACHE_SECONDS if "claude" in model.lower() else 0
    cache_seconds = usual_seconds if given.cache_seconds is None else given.cache_seconds
    # A prefix is compacted at 80% of the window, and the reply has to fit in the rest.
    return ModelFacts(window, given.max_output or max(1, min(cap, window // 5)), prices, cache_seconds)


class PriceList:
    """What `genai-prices` lists. Loading it takes a third of a run's start-up, so each day's answers are kept."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / "prices.json"
        self._edition, self._known = "", dict[str, Listing]()

    def __getitem__(self, model: str) -> Listing:
        today = datetime.now(UTC).date()
        if (edition := f"{today} {_installed()}") != self._edition:
            self._edition, self._known = edition, self._read().get(edition, {})
        if model not in self._known:
            self._known[model] = _look_up(model, today)
            self._write()
        return self._known[model]

    def is_cheaper(self, model: str, than: str) -> bool:
        mine, theirs = self[model][1], self[than][1]
        return bool(mine and theirs) and mine[0].input <= theirs[0].input and mine[0].output < theirs[0].output

    def _read(self) -> dict[str, dict[str, Listing]]:
        with suppress(OSError, DecodeError):  # it is only a cache
            if self._file:
                return json.decode(self._file.read_bytes(), type=dict[str, dict[str, Listing]])
        return {}

    def _write(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.write_bytes(json.encode({self._edition: self._known}))


@cache
def _installed() -> str:
    """Changes when the list is upgraded, or this way of reading it."""
    package = find_spec("genai_prices")
    files = [Path(__file__), Path(package.origin if package and package.origin else __file__)]
    return " ".join(str(file.stat().st_ctime_ns) for file in files)


def _look_up(model: str, today: date) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    provider, name = split(model)
    provider = PROVIDERS[provider].priced_as if provider in PROVIDERS else PRICED_AS.get(provider, provider)
    try:
        _, info = get_snapshot().find_provider_model(name, None, provider, None)
    except LookupError:
        return None, ()
    parts, on_flex = _parts(info, today, {}), _parts(info, today, {"service_tier": "flex"})
    if parts[0] is None or (parts[1] is None and "embed" not in name):
        return info.context_window, (Price(0, 0, 0, 0),) if name.endswith(":free") else ()
    starts = sorted({0, *(tier.start for part in parts for tier in getattr(part, "tiers", ()))})

    def price(parts: list[Any], above: int) -> Price:
        read, write, cached, stored = (_rate(part, above) for part in parts)
        return _price(model, read or 0, write or 0, cached, stored, above)

    both = [(price(parts, above), price(on_flex, above)) for above in starts]
    return info.context_window, tuple(structs.replace(own, flex=None if flex == own else flex) for own, flex in both)


def _parts(info: Any, today: date, context: dict[str, str]) -> list[Any]:
    """Where the price depends on the hour, the dearest one counts: a ceiling must hold at any time."""
    hours = [info.get_prices(datetime.combine(today, time(hour), UTC), context) for hour in range(24)]
    sheet = max(map(vars, hours), key=lambda sheet: _rate(sheet.get("output_mtok"), 0) or 0)
    return [sheet.get(f"{part}_mtok") for part in ("input", "output", "cache_read", "cache_write")]


def _rate(price: Any, above: int) -> float | None:
    if hasattr(price, "tiers"):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
    return None if price is None else float(price)


def _price(model: str, read: float, write: float, cached: float | None, stored: float | None, above: int = 0) -> Price:
    """A cache price that is not known is taken at its dearest: no discount, and Anthropic's surcharge for writing."""
    surcharge = 1.25 if re.search("claude|^anthropic/", model) else 1
    return Price(read, write, read if cached is None else cached, read * surcharge if stored is None else stored, above)
