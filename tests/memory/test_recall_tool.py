import asyncio
import re
import socket
import sys

import pytest
from support.provider import call, calls
from support.site import task

from relevo import testing

PRICES = """
[models."openai/scripted"]
input_price = 0
output_price = 0
[models."openai/words"]
input_price = 100
output_price = 0
"""


async def recalled(site, provider, shared_memory=True, **options):
    provider.on("[root]", call("recall", query="where the otter sleeps"), "Done.")
    async with site.relevo(shared_memory=shared_memory) as relevo:
        assert (await relevo.run("[root]", **options)).status == "complete"
    return provider.of("[root]")[-1].results[0]


async def test_an_agent_recalls_an_earlier_run_and_can_read_all_of_it(site, provider, finish, embedded):
    def read_on(request):
        return call("read_file", path=re.search(r"artifact:\S+(?=])", request.results[0])[0])

    run = await finish("the otter sleeps\n" + "Filler.\n" * 300 + "The end.")
    assert not embedded, "a run that does not call recall indexes nothing"
    provider.on("[root]", call("recall", query="otter"), read_on, "Done.")
    await asyncio.to_thread(site.cli, "run", "[root]")
    hit, whole = provider.of("[root]")[-1].results
    assert run in hit and "the otter sleeps" in hit and "The end." not in hit and "The end." in whole


async def test_a_customers_run_recalls_no_other_customers_answer(fleet, site, provider, finish, embedded):
    ann = {"customer": "ann", "shop": 1}
    await finish("the otter sleeps at TEAM")
    await finish("the otter sleeps at ANN", deps=ann)
    await finish("the otter sleeps at BOB", deps={"customer": "bob", "shop": 1})
    await finish("the otter sleeps at EMPTY", deps={}, shared_memory=False)
    guest = await finish("the otter sleeps at GUEST", shared_memory=False)

    async def places(**options):
        return set(re.findall(r"sleeps at (\w+)", await recalled(site, provider, **options)))

    assert await places(deps=dict(reversed(ann.items()))) == {"ANN"}
    assert not any("BOB" in text for text in embedded), "nor does it pay to index them"
    assert await places() == {"TEAM"}
    async with site.relevo() as relevo:
        assert [hit.passage[-3:] for hit in await relevo.recall("otter sleeps", deps=ann, limit=1)] == ["ANN"]
        assert await relevo.recall("otter", deps={}) == []
        assert not re.search("ANN|BOB", repr(await relevo.recall("otter", limit=50)))
    assert await places(shared_memory=False) == await places(shared_memory=False, deps={}) == set()
    async with site.relevo(
        model=(model := testing.ScriptedModel([testing.call("recall", query="otter"), "Done."]))
    ) as relevo:
        await relevo.run("More.", session=guest)
    assert re.findall(r"sleeps at (\w+)", model.requests[-1].messages[-1].text) == ["GUEST"]


async def test_recall_is_offered_only_when_memory_is_on(site, provider):
    assert "You have no tool 'recall'" in await recalled(site, provider)


def test_a_run_that_does_not_call_recall_loads_none_of_it(site, provider, embedded):
    provider.on("[root]", "Done.")
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = site.cli("run", "[root]").stderr
    assert "recall" in provider.requests[0].tools and "msgspec" in imported
    assert not re.search("qdrant|fastembed|numpy", imported)


async def test_a_large_backlog_is_indexed_a_part_at_a_time(site, provider, embedded):
    provider.on("[note]", "A note.")
    async with site.relevo(shared_memory=True) as relevo:
        await relevo.run(plan=[task(f"n{n}", objective=f"[note] {n}") for n in range(70)], concurrency=20)
    assert "not wholly indexed" in await recalled(site, provider) and len(embedded) == 64 + 1
    assert "not wholly indexed" not in await recalled(site, provider)
    assert sorted(text for text in embedded if "[note]" in text) == sorted(f"[note] {n}\nA note." for n in range(70))


async def test_a_server_that_is_down_fails_no_run(site, provider, embedded):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site.env["RELEVO_MEMORY"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert re.match(r"Memory is not available\. Qdrant at 127.*refused", await recalled(site, provider))


async def test_a_missing_extra_fails_no_run(site, provider, embedded, monkeypatch):
    monkeypatch.setitem(sys.modules, "qdrant_client", None)
    assert "`memory` extra" in await recalled(site, provider)


@pytest.mark.parametrize("page", [(401, {"error": "bad key sk-dummy-openai-4f9c2e71b8"}), {"data": []}, [1]])
async def test_embeddings_that_fail_fail_no_run(site, provider, finish, embedded, page):
    await finish("the otter sleeps")
    provider.pages["/v1/embeddings"] = page
    said = await recalled(site, provider)
    assert "gave no embeddings" in said and "sk-dummy" not in said


async def test_paid_embeddings_are_charged_to_the_run(site, provider, finish, embedded):
    site.configure(PRICES)
    site.env["RELEVO_EMBEDDINGS"] = "openai/words"
    await finish("the otter sleeps", deps="ann")
    provider.on("[root]", calls(("recall", {"query": "otter"}), ("recall", {"query": "badger"})), "Done.")
    result = await site.run(deps="ann")
    assert len(embedded) == 3 and result.usage_by_model["openai/words"].total_tokens == 30
    assert result.usage.cost_usd == pytest.approx(0.003)


async def test_paid_embeddings_never_pass_the_ceiling(site, provider, finish, embedded):
    site.configure(PRICES)
    await finish("the otter sleeps")
    site.env["RELEVO_EMBEDDINGS"] = "openai/words"
    assert "the limit of $0.001" in await recalled(site, provider, max_cost=0.001)
    site.env["RELEVO_EMBEDDINGS"] = "openai/unlisted"
    assert "no known price" in await recalled(site, provider, max_cost=1)
    assert not embedded
