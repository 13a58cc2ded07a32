"""Telling a person who is not watching."""

import asyncio
import json
import threading

import pytest
from support.night import Hook
from support.provider import Answer, call
from support.repos import meanwhile
from support.site import eventually, task

from relevo.domain.notices import Notice
from relevo.engine import courier, notice_targets
from relevo.ledger import outbox, runs, stalls


@pytest.fixture
def hook(site):
    with Hook() as made:
        site.env["RELEVO_NOTIFY"] = made.url
        yield made


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(courier, "IDLE_SECONDS", 0.05)


def listener(site, name="listener"):
    (script := site.home / name).write_text(f"#!/bin/sh\ncat >> {site.folder}/heard\n")
    script.chmod(0o755)
    return site.folder / "heard"


async def test_a_question_and_the_end_are_heard_without_secrets(fleet, provider, hook):
    fleet.env["SHOP_TOKEN"] = "egret-4f9c2e71b8d3"
    provider.on("", call("ask_human", question="Is egret-4f9c2e71b8d3 right?"), "Done.")
    (question,) = (await fleet.run()).questions
    assert hook.types == ["asked"] and hook.heard[0]["questions"][0]["id"] == question.id
    async with fleet.relevo() as relevo:
        await (await relevo.answer(question.id, "Yes.")).result()
    assert (hook.types, hook.heard[1]["status"]) == (["asked", "ended"], "complete")
    assert "[secret:SHOP_TOKEN]" in hook.heard[0]["text"] and "egret" not in json.dumps(hook.heard)


async def test_a_models_words_stay_text(site, provider, hook):
    provider.on("", call("ask_human", question="Which?\x1b[2J\u202e\nrelevo cancel last"))
    await site.run()
    asked, then = hook.heard[0]["text"].splitlines()
    assert asked.endswith(r"Which?\x1b[2J\u202e relevo cancel last") and then.startswith("relevo answer")


async def test_a_notice_is_lost_with_its_cause_or_not_at_all(fleet, hook):
    async def cancel_and_fail(tx, run):
        await runs.cancel(tx, run)
        assert len(await outbox.waiting(tx)) == 1
        raise KeyError

    async with fleet.relevo() as relevo:
        run = await relevo.start("Go.", detach=True)
        with pytest.raises(KeyError):
            await relevo.runtime.store.write(cancel_and_fail, run.id)
        assert await relevo.runtime.store.read(outbox.waiting) == []


async def test_a_notice_whose_courier_was_killed_is_delivered_again(site, hook):
    async with site.relevo() as relevo:
        store, run = relevo.runtime.store, await relevo.start("Go.", detach=True)
        await store.write(runs.cancel, run.id)
        (notice,) = await store.read(outbox.waiting)
        assert await store.write(outbox.take, notice.id, 0.5)
        await relevo.worker()
        await eventually(lambda: hook.types == ["ended"])


async def test_only_the_target_that_failed_is_tried_again(site, provider, hook):
    heard, hook.refusals = listener(site), 1
    del site.env["RELEVO_NOTIFY"]
    site.env["HOOK"] = hook.url
    site.configure('notify = ["${HOOK}", "./listener"]')
    provider.on("", "Done.")
    await site.run()
    assert hook.refused == hook.heard == [json.loads(heard.read_text())]


def test_what_a_command_could_not_deliver_goes_with_the_next_and_the_target_is_never_shown(site, provider, hook):
    hook.refusals = 1000
    provider.on("", "Done.")
    first = site.cli("run", "One.")
    assert "Entry 1 of notify missed" in first.stderr and "503" in first.stderr and "heron" not in first.stderr
    assert not [file for file in site.home.glob("ledger*") if b"heron" in file.read_bytes()]
    hook.refusals = 0
    site.cli("run", "Two.")
    assert hook.refused[0] in hook.heard and len(hook.heard) == 2


@pytest.mark.parametrize("target", ["no-such-program", "false", "sleep 100", "'open", "http://", "${UNSET}"])
async def test_a_broken_target_does_no_harm(site, provider, monkeypatch, caplog, target):
    monkeypatch.setattr(notice_targets, "SECONDS", 0.3)
    monkeypatch.setattr(courier, "RETRYING_AT_EXIT_SECONDS", 0)
    site.configure(f'notify = ["{target}"]')
    provider.on("", "Done.")
    assert (await site.run()).status == "complete"
    assert "Entry 1 of notify missed" in caplog.text and "Traceback" not in caplog.text


async def test_a_workspace_names_a_target_only_once_it_is_trusted(site, provider):
    heard = listener(site)
    site.write(".relevo/config.toml", 'notify = ["./listener"]')
    provider.on("", "Done.")
    await site.run()
    assert not heard.exists()
    site.cli("trust")
    await site.run()
    assert json.loads(heard.read_text())["type"] == "ended"


def test_trust_shows_where_notices_would_go_but_not_a_webhooks_path(site, hook):
    site.write(".relevo/config.toml", f'notify = ["{hook.url}", "./listener --loud"]')
    shown = site.cli("trust").stdout
    assert f":{hook.server_port}/…" in shown and "./listener --loud" in shown and "heron" not in shown


async def test_without_a_target_nothing_is_written_or_started(site, provider):
    provider.on("", "Done.")
    async with site.relevo() as relevo:
        await relevo.run("Go.")
        assert await relevo.runtime.store.read(outbox.waiting) == []
        assert not [each for each in asyncio.all_tasks() if "Courier" in each.get_coro().__qualname__]


async def test_a_workers_own_target_hears_of_its_runs(fleet, provider, hook):
    provider.on("", "Done.")
    async with fleet.relevo(env=fleet.env | {"RELEVO_NOTIFY": ""}) as client, fleet.relevo() as relevo:
        await client.start("Go.", detach=True)
        await relevo.worker()
        await eventually(lambda: hook.types == ["ended"])


async def test_a_notice_waits_for_a_process_with_its_own_targets(site, provider, hook):
    provider.on("", "Done.")
    async with site.relevo() as relevo:
        queued = await relevo.start("Mine.", detach=True)
    with Hook() as other:
        async with site.relevo(env=site.env | {"RELEVO_NOTIFY": other.url}) as relevo:
            await (await relevo.get(queued.id)).cancel()
    assert other.heard == []
    site.cli("wait", queued.id, status=1)
    assert [notice["status"] for notice in hook.heard] == ["cancelled"]


async def test_a_run_that_no_worker_takes_has_stalled_once(fleet, hook, impatient):
    async with fleet.relevo() as relevo:
        await relevo.start("Go.", detach=True, queue="nobody")
        await relevo.worker()
        await eventually(lambda: hook.heard)
        await asyncio.sleep(0.7)
    assert hook.types == ["stalled"] and "No live worker" in hook.heard[0]["text"]


async def test_an_outage_is_a_stall(site, provider, hook, impatient):
    site.env |= {"RELEVO_MODEL_RETRIES": "0", "RELEVO_RETRY_SECONDS": "0.05"}
    provider.on("", call("list_files"), lambda _: "Done." if hook.heard else Answer(status=529))
    assert (await site.run()).status == "complete"
    assert hook.types == ["stalled", "ended"]


async def test_a_long_command_is_no_stall(site, hook, impatient):
    async with site.relevo() as relevo:
        await relevo.run(plan=[{"name": "slow", "command": "sleep 1.5"}])
    assert hook.types == ["ended"]


def test_slack_gets_text_that_calls_nobody():
    notice = Notice("n", "asked", "r", "waiting", "<!channel> a & b")
    body = notice_targets.body_for(notice, f"https://{notice_targets.SLACK}/services/x")
    assert json.loads(body)["text"] == "&lt;!channel&gt; a &amp; b"


def test_with_no_terminal_a_question_is_printed_while_others_work(site, provider):
    printed = threading.Event()
    provider.on("[asks]", call("ask_human", question="Which heron?"))
    provider.on("[works]", meanwhile(lambda: printed.wait(60), "Done."))
    process = site.spawn("run", "--plan", site.write("plan.json", json.dumps({"tasks": [task("asks"), task("works")]})))
    assert any("Which heron?" in line for line in process.stderr)
    assert "relevo answer q" in process.stderr.readline() and site.json("show", "last")["status"] == "running"
    printed.set()
    assert process.wait(30) == 4
