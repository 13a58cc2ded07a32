import json
import re
import threading

import pytest
from support.provider import Answer, call
from support.site import delegate, task, wait_until
from support.terminal import Terminal

CTRL_C = "\x03"


@pytest.mark.parametrize("columns", [80, 200])
def test_a_subagent_asks_in_place_while_another_goes_on(site, provider, priced, columns):
    ask = call("ask_human", question="Which database?", options=["sqlite", "duckdb"])
    provider.on("[root]", delegate(task("db"), task("free", "security")), "# Verdict\n\nUse **it**.")
    provider.on("[db]", ask, "Chosen.")
    provider.on("[free]", "Fine.")
    with Terminal(site, "run", "[root]", columns=columns) as terminal:
        terminal.shows("Which database?\n  1. sqlite\n  2. duckdb").shows("└─ ✓ free").shows("waiting for you")
        assert "openai/scripted\nLimits: $5.00" in terminal.text
        terminal.shows(" of $5.00").enter("2")
        assert terminal.status() == 0
        assert terminal.text.count("Verdict\n\nUse it.") == 1 and "Ctrl-C" not in terminal.text
        assert re.search(r"✓ db +researcher +done +\$0", terminal.text)
    assert "duckdb" in provider.of("[db]")[-1].results[0]


def test_an_approval_is_whole_and_never_answered_by_a_half_typed_message(site, provider):
    typing, command = threading.Event(), f"touch ran # \u202e[red]{'x' * 3000}end"
    provider.on("[root]", lambda _: typing.wait(40) and call("shell", command=command, network=True), "Left alone.")
    with Terminal(site, "run", "[root]") as terminal:
        terminal.shows("Type to steer").press("yes").shows("❯ yes")  # noqa: RUF001
        typing.set()
        terminal.shows("1 question waiting").enter("").shows("It needs approval")
        assert rf"touch ran # \u202e[red]{'x' * 3000}end" in terminal.text.replace("\n", "")
        assert terminal.enter("use the cache").status() == 0
    last = provider.requests[-1]
    assert site.read("ran") is None and "use the cache" in last.results[0] and "The user adds: yes" in last.text


def test_the_answer_streams_with_stdout_piped_and_a_second_ctrl_c_cuts(site, provider):
    provider.on("[root]", Answer("**First** part.\n\n" + "More words. " * 20, stall=100))
    with Terminal(site, "run", "[root]", redirect="> ../out") as terminal:
        terminal.shows("First part.").press(CTRL_C).shows("Ctrl-C again cuts").press(CTRL_C)
        assert terminal.status() == 130 and "relevo resume" in terminal.text and "unconfirmed" in terminal.text
    provider.on("[root]", answer := "**Whole** \x1b]8;;http://x\x07 [link=http://x]y[/link]")
    with Terminal(site, "resume", "last", redirect="> ../out < /dev/null", NO_COLOR="1") as terminal:
        assert terminal.status() == 0 and r"Whole \x1b]8;;http://x\x07 [link=http://x]y[/link]" in terminal.text
        assert not re.search(rb"\x1b\]|\x07|\x1b\[(\d+;)*3[1-7][;m]", terminal.raw)
    assert (site.folder / "out").read_text() == repr(answer)[1:-1] + "\n"


def test_a_pager_keeps_the_keyboard_and_the_screen(site, provider):
    provider.on("[root]", call("ask_human", question="Which?"))
    with Terminal(site, "run", "[root]", redirect="| (stty -icanon < /dev/tty; cat)") as terminal:
        terminal.shows("relevo answer")
        assert b"\x1b" not in terminal.raw


def test_a_large_plan_never_outgrows_the_screen(site, provider):
    provider.on("[", Answer("Done.", delay=100))
    plan = site.write("plan.yaml", json.dumps({"tasks": [task(f"t{n}") for n in range(500)]}))
    with Terminal(site, "run", "--plan", plan, rows=12, columns=60) as terminal:
        terminal.shows("0 of 500 ended: 3 running, 497 ready").shows("thinking", 3)
        assert terminal.text.count("of 500 ended") == terminal.text.count(" t0 ") == 1


def test_closing_the_terminal_leaves_the_run_paused(cli, site, provider):
    provider.on("[root]", Answer(calls=(("list_files", {}),), delay=1.5), "Done.")
    with Terminal(site, "run", "[root]") as terminal:
        terminal.shows("thinking")
        wait_until(lambda: provider.requests)
        terminal.process.ptyproc.fileobj.close()
        assert terminal.process.wait() == 130
    assert json.loads(cli("resume", "last", "--json").out)["usage"]["total_tokens"] == provider.billed
