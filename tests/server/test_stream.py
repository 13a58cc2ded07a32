"""The WebSocket."""

import json

import pytest
from redis import Redis
from support.provider import Answer, call
from support.redis import free_port, redis_server
from support.server import served
from support.site import delegate, eventually, task

from relevo.server.stream import MOST_PIECES, LiveText

ASK = call("ask_human", question="Which?")


async def until(socket, type):
    seen = [json.loads(await socket.recv())]
    while seen[-1]["type"] != type:
        seen.append(json.loads(await socket.recv()))
    return seen


async def rest(socket):
    return [json.loads(message) async for message in socket]


async def test_it_replays_then_follows_another_worker_through_a_wait_to_the_end(fleet, provider):
    provider.on("[root]", delegate(task("a"), task("b")), ASK, "Done.")
    provider.on("Do this part", "A part.")
    fleet.spawn("worker")
    async with served(fleet, worker=False) as client:
        run = await client.start()
        async with client.socket(run) as socket:
            first = await until(socket, "succeeded")
        async with client.socket(run, f"after={first[-1]['seq']}") as socket:
            (question,) = (await client.until(run, "waiting"))["questions"]
            await client.do(f"/questions/{question['id']}/answer", text="That.")
            assert first + await rest(socket) == await client.json(f"/runs/{run}/events")
            assert socket.close_code == 1000
        async with client.socket(run, "after=100000") as socket:
            assert await rest(socket) == []


async def streamed_text(client):
    """The pieces of a reply that comes between two waits, so that the socket is open before it and after it."""
    run = await client.start()
    async with client.socket(run, "text=true") as socket:
        await until(socket, "run-waiting")
        (question,) = await client.json("/questions")
        await client.do(f"/questions/{question['id']}/answer", text="That.")
        pieces = []
        while "ne" not in pieces:  # text keeps its own order, but not its place among the events
            pieces.append((await until(socket, "text"))[-1]["text"])
        await client.until(run, "waiting")
        await client.do(f"/runs/{run}/cancel")
        pieces += [each["text"] for each in await rest(socket) if each["type"] == "text"]
    return pieces[pieces.index("Do") - 1 :]


@pytest.mark.parametrize("own_worker", [True, False])
async def test_live_text_comes_once_from_the_servers_own_worker_and_from_others(site, provider, own_worker):
    provider.on("[root]", ASK, Answer("Done", calls=ASK.calls))
    with redis_server() as url, Redis.from_url(url) as redis:
        site.env["RELEVO_REDIS_URL"] = url
        if not own_worker:
            site.spawn("worker")
        async with served(site, worker=own_worker) as client:
            await eventually(redis.pubsub_channels)
            assert await streamed_text(client) == ["", "Do", "ne"]


async def test_a_dead_redis_costs_only_the_text_of_other_processes(site, provider, caplog):
    provider.on("[root]", ASK, Answer("Done", calls=ASK.calls))
    site.env["RELEVO_REDIS_URL"] = f"redis://:hunter2-hunter2@127.0.0.1:{free_port()}"
    async with served(site) as client:
        assert await streamed_text(client) == ["", "Do", "ne"]
        await eventually(lambda: "No live text" in caplog.text)
    assert caplog.text.count("No live text") == 1 and "hunter2" not in caplog.text


async def test_clients_that_stop_reading_or_vanish_leave_the_run_alone(site, provider):
    provider.on("[root]", ASK, "Done. " * 2000)
    async with served(site) as client:
        run = await client.start()
        stalled, gone = [await client.socket(run, "text=true") for _ in range(2)]
        stalled.transport.pause_reading()
        (question,) = (await client.until(run, "waiting"))["questions"]
        gone.transport.abort()
        await client.do(f"/questions/{question['id']}/answer", text="That.")
        result = await client.until(run, "complete")
        stalled.transport.resume_reading()
        assert [each["seq"] for each in await rest(stalled) if "seq" in each] == [*range(1, result["last_event"] + 1)]


async def test_text_that_a_listener_has_no_room_for_is_dropped():
    live = LiveText()
    with live.listen("run") as pieces:
        for _ in range(MOST_PIECES * 2):
            live.text("run", "root", "word")
        assert pieces.qsize() == MOST_PIECES
