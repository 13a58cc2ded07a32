import subprocess
import sys

import msgspec
import pytest

from relevo.domain.errors import UsageError
from relevo.domain.providers import GivenFacts, RateLimit
from relevo.domain.usage import Price, Tokens
from relevo.models import Models, provider_of
from relevo.models.providers import PROVIDERS, locate

OPUS, SONNET, HAIKU = "anthropic/claude-opus-5-6", "anthropic/claude-sonnet-5-6", "anthropic/claude-haiku-5-5"


@pytest.mark.parametrize(
    ("model", "env", "words"),
    [
        *((model, {}, "provider/name") for model in ("gpt-6-luna", "openai/", "/x", "litellm/x", "openai/a\0b")),
        ("groq/x", {}, "Set GROQ_API_KEY"),
        ("anthropic/x", {"ANTHROPIC_API_KEY": " "}, "Set ANTHROPIC_API_KEY"),
        ("openai/x", {"OPENAI_API_KEY": "sk-“pasted”"}, "OPENAI_API_KEY holds characters"),
        *(
            ("openai/x", {"OPENAI_BASE_URL": url}, "OPENAI_BASE_URL is not")
            for url in ("localhost:8080", "http://", "http://host:port", "http://[", "http://a b")
        ),
    ],
)
async def test_an_unusable_model_is_refused_with_the_fix(model, env, words):
    with pytest.raises(UsageError, match=words):
        await Models(env).check(model)


async def test_without_the_extra_other_providers_say_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    with pytest.raises(UsageError, match=r"'bedrock' is not .* anthropic, openai, .* `litellm` extra"):
        await Models({}).check("bedrock/x")


@pytest.mark.parametrize(
    ("model", "env", "wire", "url"),
    [
        ("openai/x", {}, "responses", "https://api.openai.com/v1"),
        ("openai/x", {"OPENAI_BASE_URL": "https://api.openai.com/v1/"}, "responses", "https://api.openai.com/v1"),
        ("OpenAI/x", {"OPENAI_BASE_URL": "http://box/v1\r"}, "chat", "http://box/v1"),
        ("anthropic/x", {"ANTHROPIC_BASE_URL": "http://box/v1"}, "messages", "http://box"),
        ("ollama/x", {"OLLAMA_HOST": "0.0.0.0"}, "chat", "http://127.0.0.1:11434/v1"),
        ("ollama/x", {"OLLAMA_HOST": ":9000"}, "chat", "http://127.0.0.1:9000/v1"),
        ("ollama/x", {"OLLAMA_HOST": "https://box/"}, "chat", "https://box/v1"),
        ("litellm/openai/x", {}, "litellm", ""),
    ],
)
def test_the_environment_picks_the_wire_and_the_url(model, env, wire, url):
    endpoint = locate(model, env)
    assert (endpoint.wire, endpoint.url, endpoint.name) == (wire, url, "x")


def test_the_provider_is_the_one_that_serves_the_model():
    assert provider_of("groq/openai/gpt-oss-20b") == provider_of("litellm/groq/x") == "groq"


def test_the_default_model_follows_the_keys():
    assert Models({"GROQ_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}).default_model() == SONNET
    with pytest.raises(UsageError, match=r"ANTHROPIC_API_KEY, OPENAI_API_KEY.*ollama/.*--agent claude-code\|codex"):
        Models({"OPENAI_API_KEY": ""}).default_model()


@pytest.mark.parametrize(
    ("root", "writes", "below"),
    [
        (OPUS, False, (HAIKU, SONNET)),
        (OPUS, True, (SONNET,)),
        (SONNET, False, (HAIKU,)),
        (SONNET, True, ()),
        (HAIKU, True, ()),
        ("anthropic/claude-haiku-4-5", True, ()),
        ("anthropic/unlisted", False, ()),
        ("ollama/x", False, ()),
    ],
)
def test_a_chain_climbs_to_the_root_and_is_never_dearer(root, writes, below):
    assert Models({}).chain(root, writes=writes) == (*below, root)
    assert Models({"ANTHROPIC_BASE_URL": "http://box"}).chain(root, writes=writes) == (root,)


@pytest.mark.parametrize("provider", [name for name, row in PROVIDERS.items() if row.tiers])
async def test_every_default_model_has_a_price(provider):
    tiers = tuple(f"{provider}/{name}" for name in PROVIDERS[provider].tiers)
    assert Models({}).chain(tiers[-1], writes=False) == tiers
    for model in tiers:
        facts = await Models({}).facts(model)
        assert facts.prices and 16_000 <= facts.max_output <= 32_000


@pytest.mark.parametrize("model", [HAIKU, "openai/gpt-6.2-sol", "gemini/gemini-4-carbon"])
@pytest.mark.parametrize("size", [50_000, 100_000, 100_001, 300_000])
async def test_cost_agrees_with_the_price_list(model, size):
    from genai_prices import Usage, calc_price

    provider, name = model.split("/")
    usage = Usage(input_tokens=size, output_tokens=900, cache_read_tokens=20_000, cache_write_tokens=3_000)
    listed = calc_price(usage, name, provider_id=PROVIDERS[provider].priced_as).total_price
    assert (await Models({}).facts(model)).cost(Tokens(size, 900, 20_000, 3_000)) == pytest.approx(float(listed))


async def test_an_unknown_price_is_not_zero_and_given_facts_win():
    facts = Models({}).facts
    assert not (await facts("openai/unlisted")).prices
    assert not (await facts("openai/unlisted", GivenFacts(input_price=1))).prices
    mine = await facts("openai/unlisted", GivenFacts(context_window=10_000, input_price=0, output_price=4))
    assert (mine.context_window, mine.max_output, mine.prices) == (10_000, 2_000, (Price(0, 4, 0, 0),))
    mixed = await facts(SONNET, GivenFacts(max_output=500, output_price=1))
    assert (mixed.max_output, mixed.prices[0].output) == (500, 1) and mixed.prices[0].input > 0
    assert (await facts("anthropic/x", GivenFacts(input_price=4, output_price=8))).prices[0].cache_write == 5


@pytest.mark.parametrize("value", [-7, float("nan"), float("inf"), True])
@pytest.mark.parametrize(
    ("kind", "field"), [(GivenFacts, "input_price"), (GivenFacts, "context_window"), (RateLimit, "tokens_per_minute")]
)
def test_impossible_numbers_are_refused_by_name(kind, field, value):
    with pytest.raises(msgspec.ValidationError, match=field):
        msgspec.convert({field: value}, kind)


def test_nothing_heavy_is_imported_until_it_is_needed():
    script = """
import asyncio, sys
from relevo.domain.providers import GivenFacts
from relevo.models import Models
models = Models({"OPENAI_API_KEY": "k"}, redis_url="redis://unused")
asyncio.run(models.check("openai/x"))
asyncio.run(models.facts("openai/x", GivenFacts(context_window=9000, input_price=1, output_price=1)))
asyncio.run(models.admit("openai/x", 1))
print(*{"genai_prices", "aiohttp", "limits", "litellm", "redis"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], env={}, text=True).strip() == ""
