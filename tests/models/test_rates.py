import asyncio
import socket
import time
from contextlib import aclosing

import pytest
from support.redis import free_port, redis_server

from relevo.domain.errors import UsageError
from relevo.domain.providers import RateLimit
from relevo.models import Models, rates

TWO = {"groq": RateLimit(requests_per_minute=2)}


def limited(limits, url=None):
    return aclosing(Models({}, rate_limits=limits, redis_url=url))


async def waits(models, tokens=1):
    try:
        await asyncio.wait_for(models.admit("groq/x", tokens), 0.2)
    except TimeoutError:
        return True
    return False


async def test_requests_are_limited_for_each_provider():
    async with limited(TWO) as models:
        for model in ("groq/a", "groq/b", "openai/a", "openai/a", "openai/a"):
            await models.admit(model, 1)
        assert await waits(models)


async def test_a_call_that_waits_for_tokens_uses_up_no_request():
    async with limited({"groq": RateLimit(2, 30_000_000)}) as models:
        await models.admit("groq/x", 20_000_000)
        assert await waits(models, 11_000_000)
        await asyncio.wait_for(models.admit("groq/x", 9_000_000), 10)


async def test_waiting_calls_go_in_order_and_one_over_the_whole_limit_goes_alone():
    async with aclosing(rates.Rates({"groq": RateLimit(tokens_per_minute=100)}, None, window_seconds=1)) as limiter:
        start = time.time()

        async def admitted(tokens):
            await limiter.admit("groq", tokens)
            return time.time() - start

        first, huge, small = await asyncio.gather(*map(admitted, (10, 5000, 10)))
    assert first < 1 <= huge < 2 <= small


async def test_processes_share_a_limit_through_redis():
    with redis_server() as url:
        async with limited(TWO, url) as one, limited(TWO, url) as other:
            await one.admit("groq/x", 1)
            await other.admit("groq/x", 1)
            assert await waits(one) and await waits(other)


async def test_local_limits_hold_while_redis_is_down_and_sharing_comes_back(caplog, monkeypatch):
    monkeypatch.setattr(rates, "REDIS_REST_SECONDS", 0)
    port = free_port()
    url = f"redis://127.0.0.1:{port}"
    async with limited(TWO, url) as one, limited(TWO, url) as other, limited(TWO, url) as third:
        with redis_server(port):
            await one.admit("groq/x", 1)
        await one.admit("groq/x", 1)
        assert await waits(one)
        await other.admit("groq/x", 1)
        assert "RELEVO_REDIS_URL" in caplog.text
        with redis_server(port):
            await other.admit("groq/x", 1)
            await third.admit("groq/x", 1)
            assert await waits(third)


async def test_a_redis_that_never_answers_does_not_stop_the_work(caplog, monkeypatch):
    monkeypatch.setattr(rates, "REDIS_PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with limited(TWO, f"redis://:swordfish@127.0.0.1:{mute.getsockname()[1]}") as models:
            await asyncio.wait_for(models.admit("groq/x", 1), 10)
    assert "TimeoutError" in caplog.text and "swordfish" not in caplog.text


@pytest.mark.parametrize("url", ["localhost:6379", "redis://:swordfish@host:port"])
def test_a_bad_redis_url_is_named_without_its_password(url):
    with pytest.raises(UsageError, match="RELEVO_REDIS_URL") as caught:
        Models({}, rate_limits=TWO, redis_url=url)
    assert "swordfish" not in str(caught.value)
