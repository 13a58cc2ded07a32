import asyncio
import stat

import pytest
from support.ledger import RUN, spec

from relevo.domain.errors import LedgerError, NotFoundError, UsageError
from relevo.domain.overview import Wanted
from relevo.ledger import open_store, overview, runs, search, views
from relevo.ledger.store import WORK, outlasts_outages


async def test_many_may_install_the_ledger_at_once(tmp_path, database_url):
    stores = await asyncio.gather(*(open_store(tmp_path, database_url) for _ in range(5)))
    assert [await store.read(search.results, Wanted(), 1) for store in stores] == [[]] * 5
    await asyncio.gather(*(store.close() for store in stores))


async def test_a_newer_ledger_is_refused(ledger, tmp_path, database_url):
    await ledger.write(lambda tx: tx.execute("INSERT INTO migrations (version) VALUES (9999)"))
    with pytest.raises(UsageError, match=r"format 9999.*Upgrade Relevo"):
        await open_store(tmp_path / "home", database_url)


async def test_a_write_that_raises_leaves_nothing_and_spares_its_neighbours(ledger):
    async def half(tx):
        await runs.cancel(tx, RUN)
        await runs.cancel(tx, "ffff")

    await ledger.create()
    failure, _ = await asyncio.gather(ledger.write(half), ledger.create(run="b1"), return_exceptions=True)
    assert isinstance(failure, NotFoundError)
    assert [(await ledger.result(run)).status for run in (RUN, "b1")] == ["queued", "queued"]


async def test_a_write_goes_on_when_its_caller_is_cancelled(ledger, other):
    writing = asyncio.create_task(ledger.create())
    await asyncio.sleep(0)
    writing.cancel()
    await ledger.store.close()
    assert (await other.result()).status == "queued"


async def test_a_read_sees_one_snapshot(ledger, other):
    async def twice(tx):
        first = await views.status(tx, RUN)
        await other.write(runs.cancel, RUN)
        return first, await views.status(tx, RUN)

    await ledger.create()
    assert await ledger.read(twice) == ("queued", "queued")


async def test_a_commit_wakes_another_process(ledger, other):
    await other.store.changes.watch(WORK).wait()  # once it listens, it announces all that it may have missed
    work = other.store.changes.watch(WORK)
    await ledger.create()
    await asyncio.wait_for(work.wait(), 10)


async def test_a_run_is_found_by_a_unique_prefix(ledger):
    for run in ("aa10", "aa20", "ab00"):
        await ledger.create(run=run)
        ledger.now += 1
    assert [await ledger.read(views.resolve, given) for given in ("AA1", "ab", "last")] == ["aa10", "ab00", "ab00"]
    with pytest.raises(UsageError, match="More than one"):
        await ledger.read(views.resolve, "aa")
    assert [result.run_id for result in await ledger.read(search.results, Wanted(), 5, "ab00")] == ["aa20", "aa10"]


async def test_a_full_disk_is_named_and_a_workers_write_waits_for_room(ledger, database_url, caplog):
    if database_url:
        fill = (
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            " CREATE TRIGGER no_room BEFORE INSERT ON tasks EXECUTE FUNCTION no_room()"
        )
        free, ledger.store.patience = "DROP TRIGGER no_room ON tasks", 0
    else:
        fill, free = "PRAGMA max_page_count = 1", "PRAGMA max_page_count = 1000000"
    plan = [spec(f"t{n}", context="x" * 5000) for n in range(20)]
    await ledger.write(lambda tx: tx.execute(fill))
    with pytest.raises(LedgerError, match="Free some disk space"):
        await ledger.create(*plan)

    outlasts_outages.set(True)
    writing = asyncio.create_task(ledger.create(*plan))
    await asyncio.sleep(0.1)
    assert not writing.done()
    await ledger.write(lambda tx: tx.execute(free))
    assert await writing == RUN and len(await ledger.statuses()) == 20
    assert "Free some disk space" in caplog.text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_the_files_are_private_and_shrink_when_tidied(ledger, tmp_path):
    def size():
        return sum(path.stat().st_size for path in home.iterdir())

    home = tmp_path / "home"
    await ledger.create(spec("big", context="x" * 4_000_000))
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, *home.iterdir())}
    assert modes == {"home": 0o700} | {f"ledger.sqlite{end}": 0o600 for end in ("", "-wal", "-shm")}
    await ledger.write(lambda tx: tx.execute("DELETE FROM tasks"))
    assert size() > 4_000_000
    await ledger.store.tidy()
    assert size() < 1_000_000


async def test_a_file_that_is_no_ledger_is_named_and_left_alone(tmp_path):
    (file := tmp_path / "ledger.sqlite").write_text("my notes\n" * 200)
    with pytest.raises(LedgerError, match=r"ledger\.sqlite cannot be used: file is not a database"):
        await open_store(tmp_path)
    assert file.read_text() == "my notes\n" * 200


async def test_a_write_that_the_database_refuses_spares_its_neighbours(ledger):
    twice = ledger.write(lambda tx: tx.execute("INSERT INTO migrations (version) VALUES (1)"))
    first, failure, last = await asyncio.gather(ledger.create(), twice, ledger.create(run="b1"), return_exceptions=True)
    assert isinstance(failure, LedgerError)
    assert (first, last) == (RUN, "b1")
    assert [(await ledger.result(run)).status for run in (RUN, "b1")] == ["queued", "queued"]


async def test_any_text_can_be_a_value(ledger):
    async def store_and_find(tx):
        await tx.execute("INSERT INTO sessions (id) VALUES ($1)", "a\0")
        await tx.many("INSERT INTO sessions (id) VALUES ($1)", [("b\udce9",)])
        await tx.serialize("\0\udce9")
        return [await tx.one("SELECT id FROM sessions WHERE id = $1", given) for given in ("a\0", "b\udce9")]

    assert await ledger.write(store_and_find) == [("a␀",), ("b�",)]


async def test_the_first_gaps_of_a_run_come_in_the_order_of_its_plan(ledger):
    names = [f"t{number:02}" for number in range(30, 0, -1)]
    await ledger.create(*map(spec, names))
    await ledger.write(runs.cancel, RUN)
    gaps = [gap.task for gap in (await ledger.read(overview.brief, RUN)).gaps]
    assert gaps == [gap.task for gap in (await ledger.result()).gaps][: overview.BRIEF_GAPS]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    "lock", [lambda tx: tx.one("SELECT 1 FROM runs FOR UPDATE"), lambda tx: tx.serialize("key")], ids=["row", "key"]
)
async def test_the_clock_is_read_after_the_wait_for_a_lock(ledger, lock):
    async def hold(tx):
        await lock(tx)
        held.set()
        return (await tx.one("SELECT date_part('epoch', clock_timestamp()) FROM pg_sleep(1)"))[0]

    async def wait(tx):
        await lock(tx)
        return tx.now

    await ledger.create()
    ledger.store.clock, held = None, asyncio.Event()
    holding = asyncio.create_task(ledger.write(hold))
    await held.wait()
    assert await ledger.write(wait) > await holding - 0.3
