import asyncio
import itertools
import json
import time

import pytest
from support.provider import Answer
from support.site import task

from relevo.domain.errors import RelevoError, UsageError
from relevo.memory.cleanup import forget

PARTS = "billing search upload email login checkout reporting export calendar chat".split()  # noqa: SIM905
FINDINGS = [
    *("has no tests for empty input", "still calls the old HTTP client", "logs every request twice"),
    *("needs a database index on its date column", "was moved to its own package", "fails to build on ARM"),
    *("reads its settings at import time", "has a flaky test that depends on ordering", "lacks documentation"),
    *("returns a 500 for unknown ids", "is slow on its first request", "has three unused dependencies"),
    *("shows the wrong colour in dark mode", "retries without any backoff", "keeps passwords out of its logs"),
    *("was upgraded to the new framework", "has a typo in its error message", "ignores the user's language"),
    *("uses too much CPU when idle", "cannot be used with a keyboard alone"),
]
PARAPHRASES = {
    "people are signed out after an hour": "Users' sessions expire at 60 minutes, and they must log in again.",
    "some buyers pay double for a single purchase": "A repeated webhook makes us charge customers twice for one order.",
    "RAM keeps growing until it is killed": "The thumbnail cache is never evicted, so the worker leaks memory.",
}


async def found(site, text, **options):
    async with site.relevo() as relevo:
        return await relevo.recall(text, **options)


async def test_a_paraphrase_finds_the_right_result_among_200_others(site, provider, finish, real_model):
    others = [f"The {part} service {finding}." for part, finding in itertools.product(PARTS, FINDINGS)]
    provider.on("[note]", lambda request: others.pop())
    await site.run("", plan=[task(f"n{n}", objective="[note]") for n in range(200)], concurrency=20)
    runs = {question: await finish(answer) for question, answer in PARAPHRASES.items()}
    assert not others
    for question, run in runs.items():
        assert run in [hit.run_id for hit in await found(site, question, limit=3)], question


async def test_a_hit_names_its_run_and_date_and_only_this_workspaces_results_count(fleet, site, finish, embedded):
    (other := site.workspace.with_name("Workspace")).mkdir(exist_ok=True)
    await finish("the otter sleeps elsewhere", workspace=site.workspace.parent)
    await finish("the otter sleeps in capitals", workspace=other)
    run = await finish("the otter \x1b[2J sleeps")
    shown = site.cli("recall", "otter").stdout
    assert shown == f"Run {run}, {time.strftime('%Y-%m-%d')}, root: [past]\n    the otter \\x1b[2J sleeps\n"


async def test_a_long_report_is_found_by_its_middle_and_listed_once(site, provider, embedded):
    report = "Filler words here.\n" * 200 + "The otter sleeps.\n" + "x" * 3000
    provider.on("[job]", report)
    await site.run("", plan=[task("job"), {"name": "noise", "command": "echo otter"}])
    (hit,) = await found(site, "otter sleeps")
    assert (hit.task, hit.report) == ("job", report) and "The otter sleeps." in hit.passage
    assert max(map(len, embedded)) < 1000 and "".join(embedded).count("x") == 3000


async def test_each_result_is_embedded_once_until_a_rebuild_or_a_new_model(site, finish, embedded):
    await finish("the otter sleeps")
    await found(site, "a"), await found(site, "b")
    assert embedded == ["[past]\nthe otter sleeps", "a", "b"]
    async with site.relevo() as relevo:
        await relevo.rebuild_memory()
    site.env["RELEVO_EMBEDDINGS"] = "ollama/longer-words"
    assert len(await found(site, "otter")) == 1
    assert embedded.count("[past]\nthe otter sleeps") == 3


async def test_a_run_that_went_on_is_found_by_its_new_result(site, provider, embedded):
    provider.on("[one]", "the otter sleeps")
    provider.on("[two]", Answer(status=400))
    await site.run("", plan=[task("two"), task("one")])
    assert [hit.task for hit in await found(site, "badger digs")] == ["one"]
    provider.on("[two]", "the badger digs")
    async with site.relevo() as relevo:
        await (await (await relevo.get("last")).retry()).result()
    assert [hit.passage for hit in await found(site, "badger digs")] == ["the badger digs", "the otter sleeps"]


async def test_a_run_that_is_gone_is_never_returned_and_forgetting_removes_its_vectors(site, finish, embedded):
    gone, kept, forgotten = [await finish(f"the otter {verb}") for verb in ("sleeps", "eats fish", "swims far away")]
    async with site.relevo() as relevo:
        assert len(await relevo.recall("otter")) == 3
        await relevo.runtime.store.write(lambda tx: tx.execute("DELETE FROM runs WHERE id = $1", gone))
        assert [hit.run_id for hit in await relevo.recall("the otter sleeps", limit=2)] == [kept, forgotten]
        embedded.clear()
        await forget(relevo.settings, relevo.env, [forgotten])
        await relevo.recall("otter")
    assert embedded == ["[past]\nthe otter swims far away", "otter"]


async def test_processes_share_an_index_that_is_private_and_holds_no_text(site, finish, embedded):
    runs = {await finish(f"the otter {n}") for n in range(3)}
    processes = [site.spawn("recall", "otter", "--json") for _ in range(2)]
    while any(process.poll() is None for process in processes):
        for hits in await asyncio.gather(found(site, "otter"), found(site, "otter")):
            assert {hit.run_id for hit in hits} == runs
        await asyncio.sleep(0.05)
    for process in processes:
        assert {hit["run_id"] for hit in json.loads(process.stdout.read())} == runs
    assert (site.home / "memory").stat().st_mode & 0o077 == 0
    assert not any(b"otter" in path.read_bytes() for path in (site.home / "memory").rglob("*") if path.is_file())


async def test_a_damaged_index_says_how_to_rebuild_it(site, finish, embedded):
    await finish("the otter sleeps")
    await found(site, "otter")
    next(site.home.glob("memory/*/qdrant/meta.json")).write_text("{")
    with pytest.raises(RelevoError, match="relevo recall --rebuild"):
        await found(site, "otter")
    assert len(site.json("recall", "otter", "--rebuild")) == 1


@pytest.mark.parametrize(
    ("memory", "arguments", "message"),
    [
        ("off", ["otter"], "RELEVO_MEMORY=embedded"),
        ("embedded", [], "some text"),
        ("embedded", ["a", "--limit=0"], "1 to"),
    ],
)
def test_bad_usage_gets_one_line(site, memory, arguments, message):
    site.env["RELEVO_MEMORY"] = memory
    (said,) = site.cli("recall", *arguments, status=2).stderr.splitlines()
    assert message in said


async def test_paid_indexing_that_may_cost_more_than_a_trifle_needs_a_limit(site, finish, embedded):
    site.configure('[models."openai/words"]\ninput_price = 1000\noutput_price = 0')
    site.env["RELEVO_EMBEDDINGS"] = "openai/words"
    await finish("the otter sleeps " * 20)
    async with site.relevo() as relevo:
        for max_cost in None, 0.3:
            with pytest.raises(UsageError, match=r"--max-cost 0\.3\d"):
                await relevo.recall("otter", max_cost=max_cost)
        assert not embedded and await relevo.recall("otter", max_cost=0.4)
        with pytest.raises(UsageError, match="--max-cost"):
            await relevo.rebuild_memory()
        assert await relevo.recall("otter") and len(embedded) == 3  # the index was kept, and only queries were sent
