import threading
from contextlib import aclosing
from importlib import import_module

import pytest
from support.conversations import begin, failure
from support.provider import NO_TOOLS_TEXT, Answer, call
from support.redis import free_port

from relevo.domain.errors import UsageError
from relevo.domain.messages import ToolResult
from relevo.models import Models, failures, litellm

MODEL = "litellm/openai/scripted"


@pytest.mark.parametrize("model", [MODEL, "litellm/anthropic/claude-sonnet-5-6"])
async def test_a_tool_round_trip_through_the_library(provider, models, model, capfd):
    provider.on("", call("read_file", path="a"))
    reply = await begin(models, model).send(100)
    assert (reply.model, reply.calls[0].arguments) == (model, '{"path": "a"}')
    assert reply.tokens.input + reply.tokens.output == provider.billed
    last = await begin(models, model, reply, ToolResult(reply.calls[0].id, "alpha")).send(100, use_tools=False)
    assert (last.text, provider.requests[1].results, provider.requests[1].max_output) == (NO_TOOLS_TEXT, ["alpha"], 100)
    marked = ["cache_control" in str(request.body["messages"][-1]) for request in provider.requests]
    assert marked == ["claude" in model, False]  # nothing would read what the last call wrote to the cache
    assert capfd.readouterr().out == ""


async def test_the_library_does_not_make_up_usage(provider, models):
    provider.on("", Answer("Hello.", no_usage=True))
    assert (await begin(models, MODEL).send(100)).tokens is None


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (Answer(status=429, headers={"Retry-After": "3"}), ("transient", False, 3)),
        (Answer(status=429, code="insufficient_quota"), ("account", False, None)),
        (Answer(status=500), ("transient", False, None)),
        (Answer(status=401), ("account", False, None)),
        (Answer(status=400, code="context_length_exceeded"), ("overflow", False, None)),
        (Answer("Half of it.", unfinished=True), ("transient", True, None)),
        (Answer("Half of it.", drop=True), ("transient", True, None)),
    ],
)
async def test_failures_mean_the_same_and_are_not_retried(provider, models, answer, wanted):
    answer.message = f"Bad key {provider.env['OPENAI_API_KEY']}"
    provider.on("", answer)
    error = await failure(models, MODEL)
    assert (error.kind, error.billed, error.retry_after) == wanted
    assert len(provider.requests) == 1 and "dummy" not in str(error)


@pytest.mark.parametrize("model", [MODEL, "litellm/anthropic/claude-sonnet-5-6"])
@pytest.mark.parametrize("answer", [Answer(hang_up=True), Answer(events=[], drop=True)], ids=["bare", "after-headers"])
async def test_only_a_bare_hang_up_has_had_no_output(provider, models, monkeypatch, model, answer):
    monkeypatch.setattr(failures, "HANG_UP_SECONDS", 60)  # the library's first call loads more of it
    provider.on("", answer)
    error = await failure(models, model)
    assert (error.billed, error.unanswered) == (True, answer.hang_up)


async def test_a_time_out_may_be_billed_and_a_failure_to_connect_is_not(provider):
    async def outcome(url, silence):
        async with aclosing(Models({"HOSTED_VLLM_API_BASE": url}, silence=silence)) as models:
            error = await failure(models, "hosted_vllm/x")
        return error.kind, error.billed

    assert await outcome(f"http://127.0.0.1:{free_port()}", 60) == ("transient", False)
    provider.on("", Answer("Late.", delay=60))
    for silence in 0.5, 3, 20:  # on a busy machine, the time can run out before the request is sent
        late = await outcome(provider.url, silence)
        if provider.requests:
            break
    assert provider.requests and late == ("transient", True)


async def test_unknown_providers_and_missing_keys_are_named(monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    for model, words in (("opnai/x", "'opnai' is not a known provider"), ("mistral/x", "Set MISTRAL_API_KEY")):
        with pytest.raises(UsageError, match=words):
            await Models({}).check(model)
    await Models({"MISTRAL_API_KEY": "k"}).check("mistral/x")


async def test_a_worker_that_lacks_the_key_says_so_and_is_not_billed(monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    error = await failure(Models({}), "mistral/x")
    assert (error.kind, error.billed) == ("final", False) and "Set MISTRAL_API_KEY" in str(error)


async def test_the_library_is_first_imported_off_the_event_loop(site, provider, monkeypatch):
    def noting(name):
        threads.append(threading.current_thread())
        return import_module(name)

    threads = []
    monkeypatch.setattr(litellm, "import_module", noting)
    provider.on("", Answer("Hello."))
    for use in (lambda models: models.check(MODEL), lambda models: begin(models, MODEL).send(100)):
        litellm._library.cache_clear()
        await use(Models(provider.env))
    litellm._library.cache_clear()
    await site.run(model=MODEL)
    assert len(threads) == 3 and threading.current_thread() not in threads


async def test_claudes_thinking_goes_back_through_the_library(provider, models):
    model = "litellm/anthropic/claude-sonnet-5-6"
    provider.on("", Answer(calls=[("read_file", {"path": "a"})], thinking="Hm, a file."), "Done.")
    reply = await begin(models, model).send(100)
    await begin(models, model, reply, ToolResult(reply.calls[0].id, "alpha")).send(100)
    assert provider.requests[1].body["messages"][1]["content"][0]["thinking"] == "Hm, a file."


@pytest.mark.parametrize("name", ["gpt-4.1", "gpt-6-luna"])
async def test_azure_is_told_not_to_be_strict_or_to_store(provider, name):
    provider.on("", "Done.")
    async with aclosing(Models({"AZURE_API_BASE": provider.url, "AZURE_API_KEY": "dummy"})) as models:
        await begin(models, f"azure/{name}").send(100)
    (tool,) = (body := provider.requests[0].body)["tools"]
    assert (body["store"], tool.get("function", tool)["strict"]) == (False, False)
