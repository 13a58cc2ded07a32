"""Ways in which a coding program goes wrong, played by a shell script in its place."""

import json
import os
import shlex

import pytest
from support.site import delegate, eventually, named, task

from relevo import UsageError
from relevo.runners import check_runner, installed_runners

INIT = {"type": "system", "subtype": "init", "session_id": "s-1"}
THREAD = {"type": "thread.started", "thread_id": "t-1"}


def prints(*records):
    return "".join(f"printf '%s\\n' {shlex.quote(json.dumps(record))}\n" for record in records)


def claude_says(text, cost=0.01):
    bill = {"m": {"inputTokens": 100, "outputTokens": 10, "costUSD": cost}}
    said = {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}
    return prints(INIT, said, {"type": "result", "subtype": "success", "model_usage_since_last_result": bill})


def codex_says(text, tokens):
    said = {"type": "item.completed", "item": {"type": "agent_message", "text": text}}
    return prints(THREAD, said, {"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": 7}})


class Fake:
    """Plays one script for each start, and then the last again. It keeps each start's arguments and prompt."""

    def __init__(self, site):
        self.folder = site.folder / "bin"
        self.folder.mkdir()
        site.env["PATH"] = f"{self.folder}{os.pathsep}{site.env['PATH']}"

    def __call__(self, name, *scripts):
        cases = "".join(f"{number})\n{script}\n;;\n" for number, script in enumerate(scripts[:-1]))
        (self.folder / name).write_text(
            '#!/bin/sh\n[ "$1" = sandbox ] && exit\n'  # Codex's trial of its sandbox is no start
            f'n=$(ls {self.folder} | grep -c start)\n{{ echo "$@"; cat; }} > {self.folder}/start-$n-$$\n'
            f"case $n in\n{cases}*)\n{scripts[-1]}\n;;\nesac\n"
        )
        (self.folder / name).chmod(0o755)

    @property
    def starts(self):
        return [path.read_text() for path in sorted(self.folder.glob("start-*"))]


@pytest.fixture
def fake(site):
    return Fake(site)


async def run_one(site, agent="claude-code", options=(), **fields):
    return (await site.run("", plan=[task("job", agent=agent, **fields)], **dict(options))).tasks[0]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            prints(INIT, {"type": "result", "subtype": "success", "is_error": True, "result": "Overloaded"}),
            "Overloaded",
        ),
        ("true", "exited 0 with no result: it printed nothing"),
        ("echo 'unknown option' >&2; exit 2", "exited 2 with no result: unknown option"),
        ("echo 'not JSON'; echo '[1]'", "exited 0 with no result"),
    ],
)
async def test_a_broken_turn_is_tried_again_and_then_fails_with_the_cause(site, fake, script, cause):
    fake("claude", script)
    failed = await run_one(site, max_attempts=2)
    assert (failed.status, failed.attempts) == ("failed", 2) and cause in failed.error
    assert all("[job]" in start for start in fake.starts)


async def test_a_busy_provider_costs_no_attempt(site, fake):
    busy = prints(THREAD, {"type": "turn.failed", "error": {"message": "stream disconnected before completion"}})
    fake("codex", busy, busy, busy, codex_says("Done.", 500))
    done = await run_one(site, "codex", max_attempts=1)
    assert (done.status, done.attempts, len(fake.starts)) == ("succeeded", 1, 4)


async def test_a_program_that_is_capped_without_spending_is_not_started_for_ever(site, fake):
    fake("claude", prints(INIT, {"type": "result", "subtype": "error_max_budget_usd", "is_error": True}))
    assert "error_max_budget_usd" in (await run_one(site)).error and len(fake.starts) == 3


@pytest.mark.parametrize(
    ("first", "second", "cost"),
    [({"total_cost_usd": 0.5}, {"total_cost_usd": total}, cost) for total, cost in ((0.75, 0.75), (0.25, 0.75))]
    + [({}, {}, None)],
)
async def test_a_bare_result_gives_the_report_and_the_bill_of_each_turn(site, fake, first, second, cost):
    result = {"type": "result", "usage": {"input_tokens": 100, "cache_read_input_tokens": 50, "output_tokens": 10}}
    said = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Looking."}]}}
    odd = {"type": "stream_event", "event": {"type": "message_start", "message": {}}}
    broken = prints(INIT, said, result | first | {"is_error": True, "result": "It broke."})
    fake("claude", broken, prints(INIT, odd, said) + f"printf %s '{json.dumps(result | second | {'result': 'Done.'})}'")
    done = await run_one(site)
    assert (done.summary, done.usage.total_tokens, done.usage.cost_usd) == ("Done.", 320, cost)
    assert done.usage.model_calls == 2


async def test_usage_on_whole_messages_counts_once_and_stops_the_program(site, fake):
    usage, text = {"input_tokens": 4000, "output_tokens": 10}, [{"type": "text", "text": "More."}]
    lines = [{"type": "assistant", "message": {"id": id, "content": text, "usage": usage}} for id in "aabc"]
    fake("claude", prints(INIT, *lines) + "sleep 100")
    stopped = await run_one(site, options={"max_tokens": 5000})
    assert (stopped.status, stopped.usage.total_tokens) == ("partial", 12_030)
    assert "Claude Code reported it, and passed its share by 7,030 tokens" in stopped.error


async def test_each_turn_of_codex_counts_without_its_log(site, fake):
    fake("codex", codex_says("", 500), codex_says("Done.", 500))
    assert (await run_one(site, "codex")).usage.total_tokens == 1014


@pytest.mark.parametrize(("version", "status"), [({"claude_code_version": "9.0"}, "failed"), ({}, "succeeded")])
async def test_a_command_that_did_not_go_through_the_sandbox_is_named(site, fake, version, status):
    use = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}
    call = {"type": "assistant", "message": {"content": [use]}}
    answer = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1"}]}}
    fake("claude", prints(INIT | version, call, answer, {"type": "result", "result": "Done."}))
    done = await run_one(site)
    assert done.status == status and "sandbox" in (done.error or done.evidence[0])


async def test_a_root_hears_that_a_program_is_missing(site, provider):
    site.env["PATH"] = str(site.folder / "nothing")
    provider.on("[root]", delegate(task("job", agent="codex")), "It is not installed.")
    (failed,) = (await site.run()).tasks
    assert (failed.status, failed.attempts) == ("failed", 1)
    assert "npm install -g @openai/codex" in provider.requests[-1].results[-1]


async def test_a_silent_program_is_ended_and_tried_again(site, fake):
    site.configure("model_silence = 1.5")
    fake("claude", "sleep 100", claude_says("Second time."))
    done = await run_one(site)
    assert (done.summary, done.attempts) == ("Second time.", 2)


async def test_a_program_that_never_ends_is_stopped_at_the_time_limit(site, fake):
    fake("codex", "while :; do echo '{}'; sleep 0.05; done")
    stopped = await run_one(site, "codex", timeout=0.5)
    assert stopped.status == "partial" and "time limit of 0.5 s" in stopped.error


async def test_a_program_that_lingers_after_its_result_still_succeeds(site, fake):
    fake("claude", claude_says("Done.") + "sleep 100")
    assert (await run_one(site)).summary == "Done."


async def test_stopping_hands_the_task_back_and_a_message_reaches_its_conversation(site, fake):
    fake("claude", "".join(claude_says("Working.").splitlines(keepends=True)[:2]) + "sleep 100", claude_says("Done."))
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task("job", agent="claude-code")])
        await eventually(lambda: "Working." in site.cli("show", run.id, "job", "--transcript").stdout)
        await run.pause()
        await run.tell("Use tabs.", task="job")
        await run.resume()
        assert (await run.result()).tasks[0].attempts == 1
    assert "--resume=s-1" in fake.starts[1] and "Use tabs." in fake.starts[1] and "[job]" not in fake.starts[1]


async def test_a_conversation_that_is_gone_starts_again_with_all_it_was_told(site, fake):
    fake("claude", claude_says(" "), "echo 'No conversation found' >&2; exit 1", claude_says("Done."))
    assert (await run_one(site)).summary == "Done."
    assert "--resume" not in fake.starts[2] and "[job]" in fake.starts[2]


async def test_a_report_is_held_to_its_schema(site, fake):
    fake("claude", claude_says(""), claude_says('{"n": "one"}'), claude_says('```json\n{"n": 1}\n```'))
    done = await run_one(site, output_schema={"type": "object", "properties": {"n": {"type": "integer"}}})
    assert (done.summary, done.usage.cost_usd) == ('{"n": 1}', pytest.approx(0.03))
    assert "blank" in fake.starts[1] and "schema" in fake.starts[2]


async def test_blank_reports_fail_the_task(site, fake):
    fake("claude", claude_says(""))
    failed = await run_one(site)
    assert (failed.status, len(fake.starts)) == ("failed", 3) and "blank" in failed.error


async def test_tokens_without_a_cost_count_towards_a_limit(site, fake):
    fake("codex", codex_says("Done.", 2_500_000))
    plan = [task("first", agent="codex"), task("second", agent="codex", depends_on=["first"])]
    result = await site.run("", plan=plan)
    assert (result.usage.total_tokens, result.usage.cost_usd) == (2_500_007, None)
    assert "2,000,000 tokens" in named(result)["second"].error and len(fake.starts) == 1


async def test_a_cost_limit_that_cannot_be_held_is_refused(site, fake):
    fake("codex", codex_says("Done.", 500))
    failed = await run_one(site, "codex", {"max_cost": 1})
    assert failed.status == "failed" and "input_price" in failed.error and failed.usage.input_tokens == 500


async def test_nothing_starts_with_no_budget(site, fake):
    fake("claude", claude_says("Done."))
    assert (await run_one(site, options={"max_cost": 0})).status == "partial" and not fake.starts


async def test_parallel_tasks_get_caps_that_fit_the_budget_and_none_starves(site, fake):
    three_at_once = f"until [ $(ls {fake.folder} | grep -c start) -ge 3 ]; do sleep 0.02; done\n"
    fake("claude", three_at_once + claude_says("Done.", cost=0.09))
    result = await site.run("", plan=[task(f"t{n}", agent="claude-code") for n in range(10)], max_cost=1)
    caps = [float(start.partition("--max-budget-usd=")[2].split()[0]) for start in fake.starts]
    assert (result.status, result.usage.cost_usd) == ("complete", pytest.approx(0.9))
    assert caps[:3] == pytest.approx([1 / 3] * 3, abs=0.01)
    assert min(caps) > (1 - 9 * 0.09) / 3 / 2  # half of an even part of the least that can be left


async def test_secrets_are_masked_in_all_that_is_kept(site, fake):
    site.env["DEPLOY_TOKEN"] = "tok-5be1c0ffee"
    fake("claude", claude_says("It is tok-5be1c0ffee."))
    assert (await run_one(site)).summary == "It is [secret:DEPLOY_TOKEN]."
    assert "tok-5be1c0ffee" not in site.cli("show", "last", "job", "--transcript").stdout


async def test_a_long_context_is_given_as_a_file(site, fake):
    fake("claude", f"cp $TMPDIR/artifact-1.txt {site.folder}/given\n" + claude_says("Done."))
    await run_one(site, context=(context := "word " * 2000 + "end"))
    assert (site.folder / "given").read_text() == context and "artifact-1.txt" in fake.starts[0]


@pytest.mark.parametrize("limits", ["tools: [shell]\ncommands: [pytest]", "tools: [edit_file]"])
async def test_codex_refuses_a_role_that_it_cannot_be_held_to(site, fake, limits):
    (site.home / "roles").mkdir()
    (site.home / "roles/narrow.md").write_text(f"---\n{limits}\naccess: write\n---\nBe narrow.")
    fake("codex", codex_says("Done.", 500))
    assert "cannot be held" in (await run_one(site, "codex", role="narrow")).error and not fake.starts


def test_a_missing_program_is_named_with_how_to_install_it(fake):
    fake("codex", "true")
    env = {"PATH": str(fake.folder)}
    assert installed_runners(env) == {"codex": str(fake.folder / "codex")}
    with pytest.raises(UsageError, match="npm install -g @anthropic-ai/claude-code"):
        check_runner("claude-code", env)
