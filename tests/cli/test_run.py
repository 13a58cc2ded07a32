import json
import re
import shlex
import signal
import subprocess
import sys

import pytest
from support.provider import Answer, call
from support.site import delegate, task, wait_until

TRICKS = "\x1b[2J\x1b]0;title\x07\x9b1m \u202eevil \rover"


def suggested(text, verb):
    return shlex.split(re.search(f"relevo ({verb} .*)", text)[1])


def test_stdout_is_the_answer_alone_and_stderr_has_the_cost(cli, provider, priced):
    provider.on("[root]", delegate(task("deps")), "Forty-two.")
    provider.on("[deps]", "None.")
    done = cli("run", "[root]", "go")
    assert done.out == "Forty-two.\n"
    assert "openai/scripted; up to $5.00" in done.err and "[1/1] deps: succeeded" in done.err
    assert f"of $5.00, {provider.billed:,} tokens, 3 calls" in done.err and "relevo " not in done.err


def test_gaps_follow_the_answer_and_the_suggested_retry_works(cli, provider):
    provider.on("[root]", delegate(task("deps")), "Half.", "Whole.")
    provider.on("[deps]", Answer(status=400, message="No such model."))
    done = cli("run", "[root]", status=3)
    assert done.out.startswith("Half.\n\nGaps:\n- deps: ") and "No such model." in done.out
    assert "No such model." in cli("list", "--dead").out
    provider.on("[deps]", "Fine.")
    assert cli(*suggested(done.err, "retry")).out == "Whole.\n"


@pytest.mark.parametrize(
    "limit",
    [
        ("--max-turns", 1),
        ("--max-tokens", 0),
        ("--max-cost", 0),
        ("--session-max-cost", 0),
        ("--session-max-tokens", 0),
    ],
)
def test_at_a_limit_the_suggested_resume_finishes_the_run(cli, provider, priced, limit):
    provider.on("[root]", lambda request: "Done." if request.results else call("list_files"))
    done = cli("run", "[root]", *limit, status=3)
    assert limit[0] in (command := suggested(done.err, "resume"))
    assert cli(*command).out == "Done.\n"


def test_a_question_exits_4_with_the_command_that_answers_it(cli, provider):
    provider.on("[root]", call("ask_human", question="Which?", options=["red", "teal"]), lambda got: got.results[0])
    done = cli("run", "[root]", status=4)
    assert not done.out and "root asks: Which?\n  1. red\n  2. teal" in done.err
    cli("wait", "last", status=4)
    cli("tell", "last", "be", "brief")
    assert "dark teal" in cli(*suggested(done.err, "answer")[:2], "dark", "teal").out
    assert "be brief" in provider.requests[-1].text


def test_a_waiting_run_leaves_stdout_empty_even_with_gaps(cli, provider):
    provider.on("[root]", delegate(task("asks"), task("fails")))
    provider.on("[asks]", call("ask_human", question="Which?"))
    provider.on("[fails]", Answer(status=400))
    done = cli("run", "[root]", status=4)
    assert not done.out and "fails: failed" in done.err


def test_an_answer_by_number_is_kept_where_the_run_cannot_go_on(cli, site, provider):
    provider.on("[root]", call("ask_human", question="Which?", options=["red", "teal"]), lambda got: got.results[0])
    command = suggested(cli("run", "[root]", status=4).err, "answer")[:2]
    site.workspace.rename(away := site.folder / "away")
    refusal = cli(*command, 2, status=2).err
    assert "The answer is recorded" in refusal and "is not here" in refusal
    away.rename(site.workspace)
    assert cli(*suggested(refusal, "resume")).out == "teal\n"


def test_an_approval_given_with_no_worker_is_asked_once_and_its_call_runs_once(cli, site, provider):
    provider.on("[root]", call("shell", command="echo once >> log", network=True), "Done.")
    recorded = cli(*suggested(cli("run", "[root]", status=4).err, "answer"), "--detach").err
    assert "relevo wait" not in recorded and site.read("log") is None
    assert cli(*suggested(recorded, "resume")).out == "Done.\n" and site.read("log") == "once\n"


def test_the_suggested_top_up_lifts_a_cap_that_the_root_gave(cli, provider):
    provider.on("[root]", delegate(task("deps", max_tokens=10)), "Half.", "Whole.")
    provider.on("[deps]", "Found.")
    assert cli(*suggested(cli("run", "[root]", status=3).err, "resume")).out == "Whole.\n"


def test_no_resume_is_suggested_for_a_task_at_its_roles_limit(cli, site, provider):
    site.write(".relevo/roles/brief.md", "---\ndescription: Looks.\nmax_tokens: 10\n---\nLook.")
    provider.on("[root]", delegate(task("deps", "brief")), "Half.")
    done = cli("run", "[root]", status=3)
    assert "its limit of 10 tokens" in done.out and "resume" not in done.err and "relevo run --session" in done.err


def test_a_triggered_flow_is_named_with_its_commands(cli, site, provider):
    site.write(".relevo/flows/any.yaml", "when: {regex: .}\nsteps: [{instructions: Hi.}]\ngates: [{command: '>x'}]")
    provider.on("[root]", "Done.")
    told = cli("run", "[root]").err
    assert "\nFlows: any\nA flow checks the result with: >x\n" in told and "relevo diff" in told


def test_an_approval_shows_every_character_of_the_call(cli, provider):
    provider.on("[root]", call("shell", command=f"echo \u202e\u200b\u0430 {'x' * 3000} end", network=True))
    assert rf"echo \u202e\u200b\u0430 {'x' * 3000} end" in cli("run", "[root]", status=4).err


def test_a_failed_check_says_why(cli, provider):
    provider.on("", "Fixed.")
    done = cli("run", "Fix it.", "--check", "no-such-tester -q", status=3)
    assert re.search("`no-such-tester -q` failed: .*not found", done.err)


def test_a_refused_key_is_named_once_on_each_stream(cli, provider):
    provider.on("", Answer(status=401))
    done = cli("run", "Hello.", status=1)
    assert (done.out.count("OPENAI_API_KEY"), done.err.count("OPENAI_API_KEY")) == (1, 1)


def test_changes_are_pointed_out(cli, provider):
    provider.on("[root]", call("write_file", path="a.txt", content="new\n"), "Written.")
    assert "+new" in cli(*suggested(cli("run", "[root]").err, "diff")).out


def test_escapes_stay_text_in_every_command(cli, provider):
    provider.on("[root]", delegate(task("deps")), TRICKS)
    provider.on("[deps]", call("read_file", path=TRICKS), TRICKS)
    looks = [("show", "last", "deps", "--transcript"), ("show", "last"), ("list",), ("events", "last", "--follow")]
    for command in [("run", f"[root] {TRICKS}"), *looks, ("events", "last"), ("show", "last", "--json")]:
        done = cli(*command)
        assert "evil" in done.out and not re.search("[\x1b\x07\x9b\u202e\r]", done.out + done.err), command
    assert json.loads(done.out)["answer"] == TRICKS


def test_detach_prints_the_id_and_a_key_finds_an_ended_run(cli, provider):
    done = cli("run", "[root]", "--detach", "--key", "k")
    assert re.fullmatch(r"[0-9a-f]{12}\n", done.out) and "relevo worker" in done.err and "relevo wait" in done.err
    assert "is cancelled" in cli("cancel", "last").err
    assert "cancelled" in cli("run", "[root]", "--detach", "--key", "k", status=1).out
    assert not provider.requests


def test_a_run_is_reached_from_a_folder_with_broken_settings(cli, site, provider, monkeypatch):
    provider.on("[root]", "Done.")
    cli("run", "[root]", "--max-tokens", 0, status=3)
    (broken := site.folder / "other" / ".relevo").mkdir(parents=True)
    (broken / "config.toml").write_text("max_cost = [")
    monkeypatch.chdir(broken.parent)
    assert "config.toml" in cli("run", "[root]", status=2).err
    run = json.loads(cli("show", "last", "--json").out)["run_id"]
    assert cli("resume", run, "--max-tokens", 50_000).out == "Done.\n"
    assert "complete" in cli("show", "last").out


def test_last_is_this_workspaces_run_if_it_has_one(cli, provider, tmp_path_factory):
    provider.on("", "Done.")
    other, unused = tmp_path_factory.mktemp("other"), tmp_path_factory.mktemp("unused")
    mine = json.loads(cli("run", "Mine.", "--json").out)
    cli("run", "Other.", "-C", other)
    assert "Mine." in cli("show", "last").out
    assert "Other." in cli("show", "last", "-C", unused).out
    assert json.loads(cli("run", "More.", "--session", "last", "--json").out)["session_id"] == mine["session_id"]


def test_a_large_plan_reports_each_tenth(cli, site, provider):
    provider.on("[", "Done.")
    plan = site.write("plan.yaml", json.dumps({"tasks": [task(f"t{n}") for n in range(60)]}))
    lines = cli("run", "--plan", plan).err.splitlines()
    assert len(lines) <= 12 and lines[-2].startswith("[60/60]")


def test_stdin_of_any_bytes_and_any_locale_and_no_terminal_library(site, provider):
    provider.on("[root]", "Grüße ✓")
    site.env |= {"LANG": "C", "PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    process = site.spawn("run", "-", stdin=subprocess.PIPE, text=False)
    out, err = process.communicate(b"\xef\xbb\xbf[root] caf\xe9 \xc3\xa9\0")
    assert (process.returncode, out) == (0, b"Gr\\xfc\\xdfe \\u2713\n")
    assert "[root] caf\ufffd é" in provider.requests[0].prompt
    assert b"relevo.cli.output.progress" in err and not re.search(rb"\| +(rich|prompt_toolkit|markdown_it)\b", err)


def test_endless_input_is_refused(site):
    with open("/dev/zero", "rb") as endless:  # noqa: PTH123
        process = site.spawn("run", "-", stdin=endless)
    assert "Put it in a file" in process.communicate()[1] and process.returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_pauses_after_the_call_in_flight(cli, site, provider, number):
    provider.on("[root]", Answer(calls=(("list_files", {}),), delay=1), "Done.")
    process = site.spawn("run", "[root]")
    assert process.stderr.readline().startswith("Run ") and wait_until(lambda: provider.requests)
    process.send_signal(number)
    err = process.communicate()[1]
    assert process.returncode == 130
    assert "is paused" in cli("wait", "last", status=130).err
    result = json.loads(cli(*suggested(err, "resume"), "--json").out)
    assert result["usage"]["total_tokens"] == provider.billed and len(provider.requests) == 2


def test_ctrl_c_in_wait_only_stops_waiting(cli, site):
    cli("run", "[root]", "--detach")
    process = site.spawn("wait", "last")
    assert "No live worker" in process.stderr.readline() and process.stderr.readline().startswith("Run ")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert json.loads(cli("show", "last", "--json").out)["status"] == "queued"


def test_a_run_that_only_answers_loads_nothing_needless_and_nothing_of_the_workspace(site, provider, priced):
    provider.on("[root]", "Done.")
    site.write("aiohttp.py", "raise SystemExit('The workspace has replaced a library.')")
    for _ in range(2):  # the first reads the roles' YAML
        _, told = site.spawn("run", "[root]", program=(sys.executable, "-Ximporttime", "-mrelevo")).communicate()
    loaded = set(re.findall(r"\| +(\S+)", told))
    assert "relevo.agent.loop" in loaded and " is complete" in told
    assert loaded & {"relevo.changes.target", "ctypes", "pydantic", "rich", "yaml"} == set()
