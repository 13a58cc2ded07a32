"""Refusals that the call can mend by itself."""

import pytest
from support.conversations import CHAT, begin
from support.provider import Answer, call

from relevo.domain.errors import ModelError
from relevo.domain.messages import Reply, User

GROQ = (
    "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested 17000, please reduce your size"
)
VLLM = "This model's maximum context length is 4096 tokens. However, you requested 9000 tokens (8192 in the completion)"
OUTPUT = "max_tokens: 16000 > 3000, which is the maximum allowed number of output tokens"


@pytest.mark.parametrize(("status", "message", "most"), [(413, GROQ, 7900), (400, VLLM, 4000), (400, OUTPUT, 3000)])
async def test_a_cap_that_is_refused_is_lowered_and_remembered(provider, models, status, message, most):
    provider.on("", lambda request: Answer(status=status, message=message) if request.max_output > most else "Done.")
    assert [(await begin(models, CHAT).send(16_000)).text for _ in range(2)] == ["Done."] * 2
    _, second, third = (request.max_output for request in provider.requests)
    assert most * 0.8 <= second == third


async def test_reasoning_is_not_sent_to_a_server_that_refuses_it(provider, models):
    refusal = Answer(status=400, message="'messages.2' : for 'role:assistant' property 'reasoning' is unsupported")
    provider.on("", lambda request: refusal if "reasoning" in request.body["messages"][2] else "Done.")
    earlier = Reply(CHAT, "Hi.", raw={"chat": {"message": {"reasoning": "Hm."}, "calls": {}}}), User("Again.")
    assert [(await begin(models, CHAT, *earlier).send(100)).text for _ in range(2)] == ["Done."] * 2
    assert len(provider.requests) == 3


async def test_a_request_that_no_cap_makes_fit_is_an_overflow(provider, models):
    provider.on("", Answer(status=413, message=GROQ))
    with pytest.raises(ModelError) as caught:
        await begin(models, CHAT).send(16_000)
    assert caught.value.kind == "overflow" and provider.requests[-1].max_output == 1024


@pytest.mark.parametrize("streamed", [True, False])
async def test_a_tool_call_that_groq_rejects_is_explained_to_the_model(site, provider, streamed):
    error = {"error": {"code": "tool_use_failed", "failed_generation": '{"name": "read_file", "arguments": {"p": 1}}'}}
    provider.on(
        "[root]", Answer(events=[error]) if streamed else Answer(status=400, body=error), call("search"), "Done."
    )
    assert (await site.run()).answer == "Done." and "path" in provider.requests[1].results[0]
