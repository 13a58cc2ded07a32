"""After output is hidden, a call is bounded by the counts of the fuller conversation, whatever the mix of its text."""

import json
from random import Random

import pytest
from support.provider import Answer, Provider, call

from relevo import tool
from relevo.task.journal import Journal

SPARSE = "~" * 20  # one token, where all else is a token for each byte


class Uneven(Provider):
    def _bill(self, request, answer):
        answer = super()._bill(request, answer)
        request.input_tokens = request.size - (len(SPARSE) - 1) * json.dumps(request.body).count(SPARSE)
        return answer


@pytest.fixture
def provider():
    with Uneven() as scripted:
        yield scripted


@pytest.mark.parametrize("seed", range(4))
async def test_no_call_is_larger_than_its_reservation(site, provider, monkeypatch, seed):
    random, bounds, reserve = Random(seed), [], Journal.reserve

    def text(most):
        return random.choice([SPARSE, "d" * 20]) * random.randrange(1, most)

    @tool(read_only=True)
    async def page(number: int) -> str:
        return text(600)

    async def noting(*arguments, **options):
        answer = await reserve(*arguments, **options)
        bounds.extend([answer.call.input] if answer.call else [])
        return answer

    monkeypatch.setattr(Journal, "reserve", noting)
    site.configure("hide_output_above = 30000")
    provider.on("[root]", lambda request: Answer(text(40), call("page", number=request.number).calls))
    await site.run(tools=[page], max_tokens=1_000_000)
    assert any("Output hidden" in request.text for request in provider.requests) and provider.billed <= 1_000_000
    assert all(request.input_tokens <= bound for request, bound in zip(provider.requests, bounds, strict=True))
