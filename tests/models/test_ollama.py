import pytest
from support.conversations import begin, failure

from relevo.domain.messages import Reply, ToolCall, ToolResult
from relevo.domain.providers import GivenFacts
from relevo.domain.usage import Tokens


@pytest.fixture(autouse=True)
def loaded(provider):
    running = []
    provider.pages["/api/ps"] = {"models": running}
    provider.pages["/api/generate"] = lambda _: running.append({"name": "small:latest", "context_length": 2000}) or {}
    provider.on("", "Fine.")


async def test_the_window_is_the_one_that_the_server_loaded_and_the_price_is_zero(models):
    facts = await models.facts("ollama/small", GivenFacts(context_window=32_000))
    assert (facts.context_window, facts.max_output, facts.cost(Tokens(100, 100))) == (2000, 400, 0)
    assert (await models.facts("ollama/absent")).context_window == 4096


async def test_cloud_models_are_not_free(models):
    assert not (await models.facts("ollama/gpt-oss:120b-cloud")).prices


async def test_a_request_that_may_not_fit_is_counted_first_and_the_reply_kept_inside_the_window(provider, models):
    counted = []
    provider.pages["/api/chat"] = lambda body: counted.append(body) or {"prompt_eval_count": 1800}
    conversation = begin(models, "ollama/small")
    await conversation.send(400)
    assert not counted
    conversation.add(Reply("ollama/small", calls=(ToolCall("a", "read_file", '{"path": "a"}'),)))
    conversation.add(ToolResult("a", "word " * 1000))
    await conversation.send(400)
    assert [request.max_output for request in provider.requests] == [400, 200]
    assert counted[0]["truncate"] is False
    assert counted[0]["messages"][2]["tool_calls"][0]["function"]["arguments"] == {"path": "a"}


@pytest.mark.parametrize(
    "count", [(400, {"error": "the input length exceeds the context length"}), {"prompt_eval_count": 590}]
)
async def test_a_request_that_would_be_cut_is_an_overflow(provider, models, count):
    provider.pages |= {"/api/ps": {"models": [{"name": "small:latest", "context_length": 600}]}, "/api/chat": count}
    error = await failure(models, "ollama/small")
    assert (error.kind, error.billed, provider.requests) == ("overflow", False, [])
    assert "OLLAMA_CONTEXT_LENGTH" in str(error)
