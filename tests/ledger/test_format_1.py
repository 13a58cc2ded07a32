"""What release 0.1.0 stored opens whole and goes on. If this fails, mend the migration: never change a dump."""

import json
import re
import sqlite3
from contextlib import closing

import msgspec
import pytest
from support import frozen, programs
from support.formats import FOLDER
from support.provider import call
from support.repos import edit, git, shell
from support.site import named

from relevo.domain.errors import LedgerError
from relevo.ledger import open_store, totals

# The flag that raises the limit at which each of these runs stopped.
RAISED = {
    "cost": {"max_cost": 5},
    "tokens": {"max_tokens": 200_000},
    "turns": {"max_turns": 20},
    "time": {"timeout": 600},
    "session-cost": {"session_max_cost": 5},
    "session-tokens": {"session_max_tokens": 200_000},
}


class Old:
    """The frozen runs, each known by the name of its workspace."""

    def __init__(self, site, relevo, dump):
        self.site, self.relevo, self.printed, self.rows = site, relevo, dump["printed"], dump["rows"]

    def reserved(self, task):
        """The tokens of the call that a task had in flight."""
        (row,) = (row for row in self.rows["tasks"] if row["name"] == task)
        _, reading, writing, _ = json.loads(row["state"])["call"]
        return reading + writing

    async def run(self, name):
        self.site.workspace = self.site.folder / frozen.PROJECTS / name
        return await self.relevo.get(self.printed[name]["id"])

    async def go_on(self, name, method="resume", *arguments, **options):
        return await (await getattr(await self.run(name), method)(*arguments, **options)).result()


@pytest.fixture
async def old(fleet, provider, database_url):
    dump = await frozen.thaw(FOLDER / f"0001-{'postgres' if database_url else 'sqlite'}.json.xz", fleet, database_url)
    programs.install(fleet, provider)
    fleet.env |= provider.env
    async with fleet.relevo(workspace=None) as relevo:
        yield Old(fleet, relevo, dump)


def as_before(now, before):
    """`now` as JSON, without the fields that have been added since."""

    def narrowed(value, model):
        if isinstance(value, dict) and isinstance(model, dict):
            return {key: narrowed(value[key], model[key]) for key in model if key in value}
        if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
            return list(map(narrowed, value, model))
        return value

    return narrowed(json.loads(msgspec.json.encode(now)), before)


def advice(text):
    return re.findall(r"(?m)^[A-Z][\w -]+: +(relevo (?:resume|retry) .*)$", text)


def statuses(result):
    return {each.name: each.status for each in result.tasks}


async def test_damaged_rows_do_not_stop_the_migration(site):
    await frozen.thaw(FOLDER / "0001-sqlite.json.xz", site, None)
    with closing(sqlite3.connect(site.home / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE questions SET body = '{'")
        ledger.execute("UPDATE tasks SET state = 'null' WHERE status = 'failed'")
    async with site.relevo() as relevo:
        assert {"cannot be read" in question.text for question in await relevo.questions()} == {True}


async def test_each_run_reads_as_the_release_printed_it(old):
    assert {each.run_id for each in await old.relevo.runs(limit=100)} == {each["id"] for each in old.printed.values()}
    for name, printed in old.printed.items():
        run = await old.run(name)
        now = {
            "result": await run.show(),
            "events": [event async for event in run.events(follow=False)],
            "transcripts": {task: await run.transcript(task) for task in printed["transcripts"]},
        }
        for part, value in now.items():
            assert as_before(value, printed[part]) == printed[part], (name, part)
    for name, printed in old.printed.items():
        run = await old.run(name)
        patch, held_back = printed["diff"]["patch"], printed["diff"]["held_back"]
        assert ((await run.diff()).decode(), await run.held_back()) == (patch, held_back), name


async def test_the_totals_are_those_of_the_runs(old):
    found = await old.relevo.runs(limit=100)
    sums = (await old.relevo.runtime.store.read(totals.sums, "day")).values()
    for name in "model_calls", "input_tokens", "output_tokens", "cached_tokens":
        assert sum(getattr(each, name) for each in sums) == sum(getattr(run.usage, name) for run in found)
    events = [event.type for run in found async for event in (await old.relevo.get(run.run_id)).events(follow=False)]
    assert sum(each.task_retries for each in sums) == events.count("retry") > 0


async def test_the_advice_names_the_limit_that_stopped_a_run(old):
    flags = {name: ["--" + option.replace("_", "-") for option in options] for name, options in RAISED.items()}
    flags |= {"share": ["--max-tokens"], "unpriced": ["--max-tokens"]}
    flags |= {name: [] for name in ("own-tokens", "own-time", "own-time-command", "held-back", "cancelled-task")}
    flags |= {"failed-check": []}
    shown = {name: old.site.spawn("show", old.printed[name]["id"]) for name in flags}
    for name, process in shown.items():
        now = advice(process.communicate(timeout=120)[0])
        assert (process.returncode, re.findall(r"--[\w-]+", " ".join(now))) == (0, flags[name]), name
        added = [f"relevo retry {old.printed[name]['id']} slow"] if name == "own-time-command" else []
        assert now == advice(old.printed[name]["text"]) + added, name


async def test_a_run_at_a_limit_goes_on_only_once_that_is_raised(old, provider):
    provider.on("[", "Done.")
    for name in *RAISED, "unpriced", "own-tokens", "own-time-command":
        result = await old.go_on(name)
        before = old.printed[name]["result"]
        assert (result.status, result.last_event) == ("partial", before["last_event"]), name
    assert not provider.requests
    for name, options in RAISED.items():
        result = await old.go_on(name, **options)
        assert (result.status, result.gaps) == ("complete", ()), name
    assert (await old.go_on("unpriced", max_tokens=5_000_000)).status == "complete"
    for name in "share", "own-time":  # these are given afresh
        assert (await old.go_on(name)).status == "complete", name


async def test_a_question_is_answered_and_the_work_before_it_lands(old, provider):
    provider.on("[question]", "It listens.")
    provider.on("[asker]", *[None] * 3, shell("cat a.txt notes.local"), "Port set.")
    provider.on("[after]", "Confirmed.")
    (question,) = (await (await old.run("question")).show()).questions
    assert old.site.read("a.txt") == "one\n"
    result = await (await old.relevo.answer(question.id, "443")).result()
    assert (result.status, result.answer) == ("complete", "It listens.")
    assert statuses(result) == {"asker": "succeeded", "after": "succeeded"}
    *_, answer, seen = provider.of("[asker]")[-1].results
    assert "443" in answer and "two\nkept" in seen
    assert (old.site.read("a.txt"), old.site.read("mine.txt")) == ("two\n", "mine\n")


async def test_an_approval_lets_its_call_be_made(old, provider):
    provider.on("[approval]", "Sent.")
    (question,) = (await (await old.run("approval")).show()).questions
    result = await (await old.relevo.answer(question.id, "yes")).result()
    assert (result.status, old.site.read("sent.txt")) == ("complete", "sent\n")


async def test_changes_are_undone_and_a_held_back_patch_is_applied(old):
    site = old.site
    for name in "changes", "changes-no-git":
        run = await old.run(name)
        if name == "changes":
            git(site, "gc", "-q", "--prune=now")  # only its refs keep what undo needs
        assert (await run.undo()).restored == ("a.txt", "new.txt")
        assert [site.read(file) for file in ("a.txt", "new.txt", "mine.txt")] == ["one\n", None, "mine\n"]

    run = await old.run("held-back")
    git(site, "gc", "-q", "--prune=now")
    assert b"-one\n+two\n" in await run.diff("fix") and site.read("a.txt") == "one\n"
    assert (await run.apply("fix"), site.read("a.txt"), await run.held_back()) == (("a.txt",), "two\n", [])
    assert ((await run.undo()).restored, site.read("a.txt")) == (("a.txt",), "one\n")

    run = await old.run("open-command")
    await run.cancel()
    assert ((await run.undo(unsure_too=True)).restored, site.read("a.txt")) == (("a.txt",), "one\n")


async def test_what_failed_or_was_cancelled_is_tried_again(old, provider):
    provider.on("[fix]", None, None, edit("a.txt", "two", "three"), "Mended.")
    provider.on("[", "Done.")
    result = await old.go_on("held-back", "retry")
    assert (result.status, old.site.read("a.txt"), named(result)["fix"].attempts) == ("complete", "three\n", 2)
    assert [request.marker for request in provider.requests] == ["[fix]", "[fix]", "["]  # not the one that succeeded

    await old.run("aborted")
    old.site.write("ready", "")
    assert statuses(await old.go_on("aborted", "retry", "vital")) == {"vital": "succeeded", "modest-0": "succeeded"}
    assert (await old.go_on("failed", "retry")).status == "complete"

    await old.run("cancelled-task")
    old.site.write("ready", "")
    alone = statuses(await old.go_on("cancelled-task", "retry", "vital"))  # what was cancelled by name is left out
    assert alone == {"unwanted": "cancelled", "after": "blocked", "modest-0": "succeeded", "vital": "succeeded"}
    for name in "cancelled", "cancelled-task":
        result = await old.go_on(name, "retry")
        for question in result.questions:
            result = await (await old.relevo.answer(question.id, "443")).result()
        assert result.status == "complete", name


async def test_killed_runs_go_on_and_the_call_in_flight_is_charged_once(old, provider):
    site, before = old.site, old.printed["killed"]["result"]["usage"]
    provider.on("[killed]", None, None, shell("cat notes.local"), "Done.")
    result = await old.go_on("killed")
    assert (result.status, site.read("a.txt"), site.read("made.txt")) == ("complete", "two\n", "made\n")
    assert "kept" in provider.requests[-1].results[-1]
    assert (before["unconfirmed_tokens"], result.usage.unconfirmed_tokens) == (0, old.reserved("killed"))
    assert result.usage.total_tokens == before["total_tokens"] + result.usage.unconfirmed_tokens + provider.billed
    assert (await old.go_on("killed")).usage == result.usage

    provider.on("[open-command]", "Done.")
    assert (await old.go_on("open-command")).status == "complete"
    assert "unknown" in provider.requests[-1].results[-1]  # and it is not run again
    assert b"-one\n+two\n" in await (await old.run("open-command")).diff()

    await old.run("retry")
    site.write("ready", "")
    result = await old.go_on("retry")
    assert (result.status, named(result)["flaky"].attempts) == ("complete", 2)


async def test_claude_code_goes_on_from_the_middle_of_its_block(old, provider):
    """Its own conversation is not Relevo's to store, so it starts one anew, as on another machine."""
    provider.on("[claude-code]", call("Write", file_path="two.txt", content="2\n"), "Both written.")
    result, before = await old.go_on("claude-code"), old.printed["claude-code"]["result"]["usage"]
    assert (result.status, result.answer) == ("complete", "Both written.")
    assert (old.site.read("one.txt"), old.site.read("two.txt")) == ("1\n", "2\n")
    assert result.usage.total_tokens == before["total_tokens"] + provider.billed


async def test_a_queued_run_reaches_a_worker(old, provider):
    provider.on("[modest-0]", "Found.")
    old.site.spawn("worker")
    assert old.site.json("wait", old.printed["queued"]["id"])["status"] == "complete"


async def test_a_process_of_the_release_that_still_has_the_ledger_open_cannot_change_a_run(old, database_url):
    """Each of its changes begins with this statement."""
    lock = "SELECT session, status, queue, due, job, state FROM runs WHERE id = $1 FOR UPDATE"
    store = await open_store(old.site.home, database_url)
    with pytest.raises(LedgerError, match="job"):
        await store.write(lambda tx: tx.one(lock, old.printed["queued"]["id"]))
    await store.close()
