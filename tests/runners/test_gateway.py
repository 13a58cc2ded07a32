"""The gateway and our tools, called by the test itself while a stand-in for Claude Code waits."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import support
from support.programs import StandIn
from support.provider import Answer
from support.site import delegate, eventually, task

from relevo import tool
from relevo.runners.coding_cli.loopback import TOKEN_HEADER

MODEL = "claude-sonnet-5-6"


class Program:
    def __init__(self, session, run, url, token):
        self.session, self.run, self.url, self.token = session, run, url, token

    async def post(self, path, body, token=None):
        headers = {TOKEN_HEADER: token or self.token, "x-api-key": "the-programs-own"}
        async with self.session.post(self.url + path, json=body, headers=headers) as response:
            return response.status, await response.text()

    async def call(self, *texts, path="/v1/messages", token=None, **fields):
        roles = ("user", "assistant")
        messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts or ["[job]"])]
        body = {"model": MODEL, "max_tokens": 128_000, "stream": True, "messages": messages} | fields
        return (await self.post(path, body, token))[0]

    async def use(self, name, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return json.loads((await self.post("/mcp", message))[1].partition("data: ")[2])


@pytest.fixture
def started(site, provider):
    stand_in = StandIn(site)
    provider.on("[job]", "Fine.")

    @asynccontextmanager
    async def start(text="", tools=(), **options):
        plan = None if text else [task("job", "developer", agent="claude-code")]
        async with site.relevo(tools=tools) as relevo, aiohttp.ClientSession() as session:
            run = await relevo.start(text, plan=plan, **options)
            program = Program(session, run, *await asyncio.to_thread(stand_in.wait_for_start))
            yield program
            stand_in.finish()
            program.result = await run.result()

    return start


async def test_it_forwards_only_a_live_claims_countable_calls(started, provider):
    async with started() as program:
        assert program.url.startswith("http://127.0.0.1:")
        assert await program.call(token="another") == await program.call(path="/mcp", token="another") == 403
        assert await program.call(path="/v1/messages/batches") == 404
        assert await program.call(stream=False) == (await program.post("/v1/messages", ["no request"]))[0] == 400
        assert await program.call(service_tier="priority") == 200
    (request,) = provider.requests
    assert request.headers["x-api-key"] == "the-programs-own" and TOKEN_HEADER not in request.headers
    assert request.max_output == 32_000 and "service_tier" not in request.body
    assert program.result.usage.total_tokens == provider.billed
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", int(program.url.rpartition(":")[2]))


async def test_calls_at_once_that_fill_their_caps_stay_within_the_limit(started, provider):
    provider.on("[job]", Answer("Long.", fill_output=True))
    async with started(max_tokens=70_000) as program:
        statuses = await asyncio.gather(*(program.call() for _ in range(6)))
    assert set(statuses) == {200, 402} and 65_000 < provider.billed <= 70_000
    assert (program.result.status, program.result.usage.total_tokens) == ("partial", provider.billed)


async def test_a_lowered_cap_lowers_the_thinking_too(started, provider):
    async with started(max_tokens=5000) as program:
        await program.call(thinking={"type": "enabled", "budget_tokens": 31_999})
    assert 1024 <= provider.requests[0].body["thinking"]["budget_tokens"] < provider.requests[0].max_output < 5000


@pytest.mark.parametrize("counts", [True, False])
async def test_a_large_first_call_is_made_only_if_the_provider_counts_it(started, provider, counts):
    if counts:
        provider.pages["/v1/messages/count_tokens"] = {"input_tokens": 50_020}
    async with started(max_tokens=60_000) as program:
        assert await program.call("[job]" + "word" * 50_000) == (200 if counts else 402)
    assert provider.billed <= 60_000


async def test_what_the_provider_has_counted_is_not_reserved_by_the_byte_again(started):
    async with started(max_tokens=205_000) as program:
        first = "[job]" + "word" * 50_000
        assert [await program.call(first), await program.call(first, "Fine.", "More.")] == [200, 200]


@pytest.mark.parametrize("broken", [{"drop": True}, {"unfinished": True}, {"error": "api_error"}, {"no_usage": True}])
async def test_a_reply_without_its_count_is_charged_in_full(started, provider, broken):
    provider.on("[job]", Answer("Some words.", fill_output=True, **broken))
    async with started() as program:
        await program.call()
    assert program.result.usage.total_tokens >= provider.billed > 32_000


async def test_a_call_that_alone_is_always_lost_fails_its_task(started, provider):
    provider.on("[job]", Answer(hang_up=True))
    async with started() as program:
        assert [await program.call() for _ in range(11)] == [502] * 9 + [402] * 2
    assert len(provider.of("[job]")) == 9 and "broke off 9 times" in program.result.tasks[0].error
    assert program.result.usage.total_tokens >= provider.billed


async def test_a_redirect_is_not_followed(started, provider):
    provider.on("[job]", Answer(status=307, headers={"location": f"{provider.url}/other/v1/messages"}))
    async with started() as program:
        assert await program.call() == 402
    assert len(provider.requests) == 1 and "redirects" in program.result.tasks[0].error


async def test_a_cache_that_lasts_an_hour_is_charged_at_its_price(started, provider):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 0}
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    provider.on("[job]", Answer(events=[ending]))
    async with started() as program:
        await program.call([{"type": "text", "text": "[job]", "cache_control": {"type": "ephemeral", "ttl": "1h"}}])
    assert program.result.usage.cost_usd == pytest.approx(1000 * 2 * 2 / 1e6)


async def test_a_model_of_unknown_price_is_refused_under_a_cost_limit(started, provider):
    async with started(max_cost=1) as program:
        assert await program.call(model="unlisted") == 402
    assert "input_price" in program.result.tasks[0].error and not provider.requests


async def test_tokens_of_unknown_price_have_a_limit_of_their_own(started, provider):
    provider.bytes_per_token = 0.00001
    async with started() as program:
        assert [await program.call(model="unlisted"), await program.call(model="unlisted")] == [200, 402]
    assert "2,000,000 tokens of unknown price" in program.result.tasks[0].error


async def test_the_root_still_gets_its_last_call(started, provider):
    provider.on("[root]", delegate(task("job", agent="claude-code")), "What there is.")
    provider.on("[job]", Answer("Long.", fill_output=True))
    async with started("[root]", max_tokens=60_000) as program:
        while await program.call() == 200:
            pass
    assert program.result.tasks[0].status == "partial" and len(provider.of("[root]")) == 2
    assert program.result.answer and provider.billed <= 60_000


async def test_a_stream_that_falls_silent_is_cut(started, site, provider):
    site.configure("model_silence = 0.5")
    provider.on("[job]", Answer("Some words.", stall=100))
    async with started() as program:
        await program.call()
    assert program.result.usage.unconfirmed_tokens > 30_000


async def test_no_credit_stops_the_run(started, provider):
    provider.on("[job]", Answer(status=400, message="Your credit balance is too low."))
    async with started() as program:
        assert await program.call() == await program.call() == 402
    assert program.result.status == "failed" and "out of credit" in program.result.error and len(provider.requests) == 1


async def test_it_gets_the_tools_of_its_roles_mcp_servers(started, site):
    server = Path(support.__path__[0], "mcp_server.py")
    site.configure(f'[mcp.shop]\ncommand = "{sys.executable}"\nargs = ["{server}"]')
    (site.home / "roles").mkdir()
    (site.home / "roles/developer.md").write_text("---\ntools: [shop_add]\n---\nAdd.")
    async with started() as program:
        assert "5" in (await program.use("shop_add", a=2, b=3))["result"]["content"][0]["text"]
        assert "error" in await program.use("shop_die")


async def test_an_interrupted_call_of_our_tool_is_not_repeated(started, site):
    made = []

    @tool
    async def charge() -> str:
        """Charge the card."""
        made.append(1)
        await asyncio.sleep(100)
        return "Charged."

    async with started(tools=[charge]) as program:
        assert "error" in await program.use("delegate")
        using = asyncio.create_task(program.use("charge"))
        await eventually(lambda: made)
        await program.run.pause()
        await asyncio.gather(using, return_exceptions=True)
        await program.run.resume()
    assert made == [1] and "Outcome unknown" in (site.folder / "stand-in/prompt").read_text()
