from dataclasses import replace

import pytest
from support.provider import Answer, call
from support.provider_streams import WRITERS

from relevo.agent import economy

MODELS = ["openai/gpt-6.1-sol", "gemini/gemini-4-hydrogen"]
FULL = Answer(status=429, code="resource_unavailable", message="Resource unavailable")


@pytest.fixture(autouse=True)
def gemini(site, provider):
    site.env |= {"GEMINI_BASE_URL": f"{provider.url}/v1", "GEMINI_API_KEY": "dummy-gemini-key-5c1d"}


def served_by(tier, **more):
    def answer(request):
        request.input_tokens, request.output_tokens = 1000, 100
        write = next(write for path, write in WRITERS.items() if request.path.endswith(path))
        first, rest = write(request, replace(Answer("Done."), ids=(), model=request.model))
        for event in filter(lambda event: isinstance(event, dict), first + rest):
            event.get("response", event)["service_tier"] = tier
        return Answer(events=first + rest, **more)

    return answer


def tiers(provider):
    return [request.body.get("service_tier") for request in provider.requests]


@pytest.mark.parametrize("model", MODELS)
async def test_the_tier_that_served_the_call_is_charged(site, provider, model):
    costs = []
    for tier in "flex", "default":
        provider.on("[root]", served_by(tier))
        costs.append((await site.run(model=model, economy=True)).usage.cost_usd)
    assert tiers(provider) == ["flex"] * 2 and 0 < costs[0] == pytest.approx(costs[1] / 2)


@pytest.mark.parametrize("options", [{"model": MODELS[0]}, {"model": "anthropic/claude-sonnet-5-6", "economy": True}])
async def test_no_tier_is_asked_for_without_the_option_or_where_there_is_none(site, provider, options):
    provider.on("[root]", "Done.")
    await site.run(**options)
    assert tiers(provider) == [None]


async def test_a_call_waits_in_the_queue_for_longer_than_a_stream_may_be_silent(site, provider):
    site.env["RELEVO_MODEL_SILENCE"] = "0.3"
    provider.on("[root]", served_by("flex", delay=1))
    result = await site.run(model=MODELS[0], economy=True)
    assert (result.answer, result.usage.unconfirmed_tokens, tiers(provider)) == ("Done.", 0, ["flex"])


async def test_a_tier_that_is_full_for_a_moment_is_waited_for(site, provider):
    provider.on("[root]", lambda request: FULL if request.number < 2 else "Done.")
    assert (await site.run(model=MODELS[0], economy=True)).answer == "Done." and tiers(provider) == ["flex"] * 3


@pytest.mark.parametrize(
    ("refusal", "tries"), [(FULL, economy.TRIES), (Answer(status=400, message="Invalid service_tier argument"), 1)]
)
async def test_a_tier_that_stays_full_or_is_not_offered_gives_way_to_the_standard_one(site, provider, refusal, tries):
    def or_refused(answer):
        return lambda request: refusal if "service_tier" in request.body else answer

    provider.on("[root]", or_refused(call("list_files")), or_refused("Done."))
    result = await site.run(model=MODELS[0], economy=True)
    assert (result.answer, result.usage.total_tokens) == ("Done.", provider.billed)
    assert tiers(provider) == ["flex"] * tries + [None, None]


async def test_a_request_that_both_tiers_refuse_does_not_take_others_off_the_flex_tier(site, provider):
    provider.on("[bad]", Answer(status=400, message="This prompt is not allowed."))
    provider.on("[good]", "Done.")
    async with site.relevo() as relevo:
        for text in "[bad]", "[good]":
            await relevo.run(text, model=MODELS[0], economy=True)
    assert tiers(provider) == ["flex", None, "flex"]


async def test_a_last_call_stands_in_no_queue(site, provider):
    provider.on("[root]", call("list_files"))
    await site.run(model=MODELS[0], economy=True, max_turns=1)
    assert tiers(provider) == ["flex", None]
