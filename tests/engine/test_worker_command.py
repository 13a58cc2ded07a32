"""`relevo worker`, as a process."""

import json
import signal
import threading

import pytest
from support.provider import Answer, call
from support.site import task, wait_until

from relevo.cli.user_tools import load_tools
from relevo.domain.errors import UsageError

TOOLS = '''
from __future__ import annotations
from dataclasses import dataclass
from relevo import Outcome, tool

@dataclass
class Item:
    name: str

@tool(read_only=True)
def stock(item: Item) -> str:
    """How many there are."""
    return f"7 of {item.name}"

async def complain(job):
    return Outcome("failed", error="\\x1b[2Jno\\nluck")

RUNNERS = {"complain": complain}
'''


def detach(site, *tasks):
    site.write("plan.json", json.dumps({"tasks": tasks}))
    site.cli("run", "--plan", "plan.json", "--detach")


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it never said {text!r}"


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_worker_at_no_cost(fleet, provider, first):
    told = threading.Event()
    provider.on("[job]", lambda request: told.wait(30) and call("list_files"), "Done.")
    detach(fleet, task("job"))
    worker = fleet.spawn("worker")
    wait_until(lambda: provider.requests)
    worker.send_signal(first)
    read_until(worker, "Stopping")
    told.set()
    read_until(worker, "handed back")
    assert (worker.wait(30), len(provider.requests)) == (0, 1)
    result = fleet.json("resume", "last")
    assert (result["tasks"][0]["attempts"], result["usage"]["total_tokens"]) == (1, provider.billed)
    assert len(provider.requests) == 2


def test_a_second_signal_cuts_the_call(site, provider):
    provider.on("[job]", Answer("Late.", delay=100))
    detach(site, task("job"))
    worker = site.spawn("worker")
    wait_until(lambda: provider.requests)
    worker.terminate()
    read_until(worker, "Stopping")
    worker.terminate()
    assert worker.wait(30) == 0
    result = site.json("show", "last")
    assert result["tasks"][0]["status"] == "ready" and result["usage"]["unconfirmed_tokens"] >= provider.billed


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_worker_waits_for_its_database_while_a_command_says_that_it_is_down(fleet, provider, postgres):
    provider.on("[job]", "Done.")
    detach(fleet, task("job"))
    postgres.stop()
    try:
        worker = fleet.spawn("worker")
        refused = fleet.cli("list", status=1)
        read_until(worker, "Trying again")
    finally:
        postgres.start()
    assert (refused.stdout, refused.stderr.count("\n")) == ("", 1) and "server is running" in refused.stderr
    assert fleet.json("wait", "last")["answer"] == "Done."


async def test_a_worker_loads_the_users_tools_and_runners_and_logs_plain_text(site, provider):
    provider.on("[job]", call("stock", item={"name": "bolts"}), "Done.")
    file = site.write("my tools/json.py", "\ufeff" + TOOLS)
    worker = site.spawn("worker", "--tools", "my tools/json.py")
    async with site.relevo(**load_tools([str(file)])) as relevo:
        run = await relevo.start(plan=[task("job"), task("sad", agent="complain")], detach=True)
        await run.result()
        assert "7 of bolts" in str(await run.transcript("job"))
    worker.terminate()
    log = worker.communicate()[1]
    assert f"Task sad of run {run.id}: failed (\\x1b[2Jno luck)." in log and "\x1b" not in log


@pytest.mark.parametrize(
    ("name", "source", "said"),
    [
        ("absent.py", None, "no file absent.py"),
        ("absent_module", None, "No module named 'absent_module'"),
        ("bad.py", "def (", r"SyntaxError.*line 1"),
        ("bad.py", "raise SystemExit(3)", "SystemExit"),
        ("bad.py", "def plain(): pass", "has no tools"),
        ("bad.py", "RUNNERS = [print]", "must be a dict"),
    ],
)
def test_tools_that_cannot_be_loaded_name_the_cause(site, monkeypatch, name, source, said):
    monkeypatch.chdir(site.workspace)
    monkeypatch.syspath_prepend(site.home)  # so that the search path is put back
    if source:
        site.write(name, source)
    with pytest.raises(UsageError, match=said):
        load_tools([name])
