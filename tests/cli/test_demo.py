import json
import os
import re
import signal

import pytest

STORY = [
    *("inventory claimed", "inventory lease-expired", "inventory claimed", "inventory succeeded"),
    *("test claimed", "test retry", "test claimed", "test succeeded", "review claimed", "review succeeded"),
]


@pytest.fixture
def temp(site):
    (folder := site.folder / "temp").mkdir()
    site.env["TMPDIR"] = str(folder)
    return folder


def assert_workers_are_gone(narration, count):
    workers = re.findall(r"process (\d+)", narration)
    assert len(workers) == count
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_the_demo_tells_its_story_whatever_the_users_settings_and_leaves_only_its_run(fleet, provider, temp):
    site = fleet
    site.configure('max_tokens = 0\nread_only = true\nreview = true\n[mcp.mine]\ncommand = "false"')
    site.env |= {"RELEVO_MAX_TURNS": "1", "RELEVO_CHECK": "false"}
    done = site.cli("demo")
    assert "Only the model's replies are scripted" in done.stderr and "kill -9" in done.stderr
    run = re.search(r"relevo events (\w+)", done.stdout)[1]
    assert "lease-expired" in done.stdout and "researcher" in done.stdout and "relevo run" in done.stdout
    result = site.json("show", run)
    assert [(task["name"], task["attempts"]) for task in result["tasks"]] == [
        ("inventory", 2),
        ("test", 2),
        ("review", 1),
    ]
    events = map(json.loads, site.cli("events", run, "--json").stdout.splitlines())
    assert [told for event in events if (told := f"{event['task']} {event['type']}") in STORY] == STORY
    assert_workers_are_gone(done.stderr, 2)
    assert not [*provider.requests, *site.workspace.iterdir(), *temp.iterdir(), *site.home.rglob("prices.py")]


def test_the_demo_needs_neither_git_nor_bubblewrap(site):
    site.env["PATH"] = str(site.folder / "home")
    assert site.json("demo")["status"] == "complete"


def test_the_demo_ends_where_no_sandbox_works(site):
    site.write("sitecustomize.py", "from relevo.workspace.sandbox import probe\nprobe._candidates = lambda env: []")
    site.env["PYTHONPATH"] = str(site.workspace)
    assert site.json("demo")["status"] == "complete"


@pytest.mark.parametrize(
    ("stop", "on_interrupt"),
    [(signal.SIGINT, signal.SIG_DFL), (signal.SIGTERM, signal.SIG_DFL), (signal.SIGTERM, signal.SIG_IGN)],
    ids=["interrupted", "terminated", "terminated-in-the-background"],
)
def test_a_demo_that_is_stopped_leaves_no_worker_folder_or_open_run(site, temp, stop, on_interrupt):
    ours = signal.signal(signal.SIGINT, on_interrupt)  # a script's background job inherits SIG_IGN
    try:
        process, told = site.spawn("demo"), ""
    finally:
        signal.signal(signal.SIGINT, ours)
    while "another worker" not in told:
        told += process.stderr.readline() or pytest.fail(told)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
    assert_workers_are_gone(told, 2)
    assert site.json("show", "last")["status"] == "cancelled" and not list(temp.iterdir())


def test_a_worker_that_cannot_start_ends_the_demo_with_its_last_words(site):
    site.write(
        "sitecustomize.py", "import os, sys\nif 'worker' in sys.orig_argv: os.write(2, b'No room.'); os._exit(9)"
    )
    site.env["PYTHONPATH"] = str(site.workspace)
    assert "The demo's worker ended (9): No room." in site.cli("demo", status=1).stderr


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("if 'unittest' in sys.orig_argv: os._exit(3)", "test: "),
        ("if 'worker' in sys.orig_argv and os.path.exists('prices.py'): os.remove('prices.py')", "read_file failed"),
    ],
    ids=["check", "tool"],
)
def test_a_demo_in_which_something_fails_says_so_and_claims_no_success(site, sabotage, cause):
    site.write("sitecustomize.py", f"import os, sys\n{sabotage}")
    site.env["PYTHONPATH"] = str(site.workspace)
    done = site.cli("demo", status=1)
    assert "The demo failed" in done.stderr and cause in done.stderr.partition("The demo failed")[2]
    for told in done.stdout, site.json("show", "last")["answer"]:
        assert "did not go as scripted" in told and "passes" not in told and "relevo run" not in told
