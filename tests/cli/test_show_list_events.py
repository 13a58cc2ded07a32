import json
import re

import pytest
from support.provider import call
from support.site import delegate, task

from relevo import Outcome
from relevo.cli.output.tables import table
from relevo.domain.messages import Memo
from relevo.runners.coding_cli.turn import RAW_TRANSCRIPT


@pytest.fixture
def audited(cli, site, provider, priced):
    site.write("a.txt", "the contents")
    provider.on("[root]", delegate(task("deps")), "All well.")
    provider.on("[deps]", call("read_file", path="a.txt"), "Nothing is outdated.")
    cli("run", "[root] audit")


def test_show_gives_the_cost_by_run_task_and_model(cli, provider, audited):
    out = cli("show", "last").out
    own, deps = (sum(request.billed for request in provider.of(marker)) for marker in ("[root]", "[deps]"))
    assert re.search(r"Status +complete", out) and "\nAll well.\n" in out and f"{provider.billed:,} tokens" in out
    assert re.search(rf"\nroot +{own:,} +\$", out) and re.search(rf"\ndeps +researcher +succeeded +1 +{deps:,} ", out)
    assert re.search(r"\nopenai/scripted +4 ", out)


def test_show_gives_one_tasks_report_and_on_request_its_transcript(cli, audited):
    out = cli("show", "last", "deps").out
    assert "Nothing is outdated." in out and "a.txt" in out and "the contents" not in out
    assert "the contents" in cli("show", "last", "deps", "--transcript").out
    assert "-> delegate" in cli("show", "last", "--transcript").out
    assert json.loads(cli("show", "last", "deps", "--json").out)["name"] == "deps"
    assert "no task 'dep'" in cli("show", "last", "dep", status=2).err
    assert "coding CLI" in cli("show", "last", "deps", "--raw", status=2).err


def test_show_gives_a_failed_checks_output(cli, provider):
    provider.on("[root]", "Done.")
    cli("run", "[root]", "--check", "echo $((6 * 7)) broke; false", status=3)
    assert re.search(r"FAILED +echo .*\n +42 broke", cli("show", "last").out)


def test_list_pages_from_the_newest(cli):
    assert not cli("list").out and cli("list", "--json").out == "[]\n"
    first, second = (cli("run", text, "--detach").out.strip() for text in ("one", "two"))
    done = cli("list", "--limit", 1)
    assert second in done.out and first not in done.out and f"--before {second}" in done.err
    assert first in cli("list", "--before", second).out
    done = cli("list", "--search", "ONE", "--status", "queued", "--limit", 1)
    assert first in done.out and f"relevo list --status=queued --search=ONE --before {first}" in done.err
    assert "No run matches." in cli("list", "--since", "2999-01-01").err


def test_events_are_a_table_or_one_json_a_line(cli, audited):
    events = [json.loads(line) for line in cli("events", "last", "--json").out.splitlines()]
    out = cli("events", "last").out
    assert len(out.splitlines()) == len(events) + 1 and re.search(r"deps +tool +read_file a.txt", out)


def test_a_table_aligns_wide_characters_and_drops_empty_columns():
    assert table(("A", "B", "C"), [("日本", "", "x"), ("abc", "", "y\nz")]) == "A     C\n日本  x\nabc   y z"


def test_show_gives_a_coding_clis_raw_output(cli, site):
    async def program(job):
        for text in ("first\n", "second \x1b[2J\n"):
            job.journal.add(Memo(RAW_TRANSCRIPT, await job.journal.save("transcript", text)))
        return Outcome("succeeded", "Done.")

    site.relevo(runners={"program": program}).run_sync("Do it.", agent="program")
    assert cli("show", "last", "program", "--raw").out == "first\nsecond \\x1b[2J\n"


def test_show_points_to_a_traceback_and_prints_it(cli, site, audited):
    async def careless(job):
        raise ValueError("\x1b")

    assert "--traceback" not in cli("show", "last", "deps").out
    assert "deps has no traceback" in cli("show", "last", "deps", "--traceback", status=2).err
    site.relevo(runners={"mine": careless}).run_sync("Do it.", agent="mine")
    suggested = cli("show", "last", "mine").out.rpartition("with: relevo ")[2].split()
    assert cli(*suggested).out.endswith("ValueError: \\x1b\n")
    assert "root has no traceback" in cli("show", "last", "--traceback", status=2).err
    assert "no task" in cli("show", "last", "nope", "--traceback", status=2).err
