"""Ways in which a coding program goes wrong, played by a shell script in its place."""

import json
import os
import shlex
import time
from pathlib import Path

import pytest
from support.site import delegate, eventually, task

from relevo import UsageError
from relevo.runners import check_runner, installed_runners

INIT = {"type": "system", "subtype": "init", "session_id": "s-1"}
THREAD = {"type": "thread.started", "thread_id": "t-1"}


def prints(*records):
    return "".join(f"printf '%s\\n' {shlex.quote(json.dumps(record))}\n" for record in records)


def claude_says(text):
    said = {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}
    return prints(INIT, said, {"type": "result", "subtype": "success"})


def codex_says(text):
    said = {"type": "item.completed", "item": {"type": "agent_message", "text": text}}
    return prints(THREAD, said, {"type": "turn.completed"})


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
            prints(INIT, {"type": "result", "subtype": "success", "is_error": True, "result": "It broke."}),
            "It broke.",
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
    fake("codex", busy, busy, busy, codex_says("Done."))
    done = await run_one(site, "codex", max_attempts=1)
    assert (done.status, done.attempts, len(fake.starts)) == ("succeeded", 1, 4)


@pytest.mark.parametrize(("version", "status"), [({"claude_code_version": "9.0"}, "failed"), ({}, "succeeded")])
async def test_a_command_that_did_not_go_through_the_sandbox_is_named(site, fake, version, status):
    use = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}
    call = {"type": "assistant", "message": {"content": [use]}}
    answer = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1"}]}}
    fake("claude", prints(INIT | version, call, answer, {"type": "result", "result": "Done."}))
    done = await run_one(site)
    assert done.status == status and "sandbox" in (done.error or done.evidence[0])


async def test_a_call_that_did_not_go_through_the_gateway_stops_it(site, fake):
    reply = {"type": "stream_event", "event": {"type": "message_start"}}
    fake("claude", prints(INIT | {"claude_code_version": "2.1"}, reply) + "sleep 100")
    assert "past Relevo" in (await run_one(site)).error and len(fake.starts) == 1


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
        await eventually(lambda: "Working." in site.cli("show", run.id, "job", "--transcript").stdout, pause=0.5)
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
    assert done.summary == '{"n": 1}'
    assert "blank" in fake.starts[1] and "schema" in fake.starts[2]


async def test_blank_reports_fail_the_task(site, fake):
    fake("claude", claude_says(""))
    failed = await run_one(site)
    assert (failed.status, len(fake.starts)) == ("failed", 3) and "blank" in failed.error


async def test_a_limit_that_only_its_output_names_is_waited_for(site, fake):
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(time.time()) + 9000}}
    fake("claude", prints(INIT, limit, {"type": "result", "is_error": True, "result": "You have hit your limit."}))
    stopped = await run_one(site, options={"timeout": 600})
    assert (stopped.status, len(fake.starts)) == ("partial", 1) and "after the run's time limit" in stopped.error


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
async def test_calls_that_cannot_be_counted_are_refused_unless_that_is_set(site, fake, agent):
    site.env["CLAUDE_CODE_USE_BEDROCK"] = "1"
    (config := Path(site.env["HOME"], ".codex/config.toml")).parent.mkdir()
    config.write_text('model_provider = "amazon-bedrock"')
    fake("claude", claude_says("Done."))
    fake("codex", codex_says("Done."))
    with pytest.raises(UsageError, match="set `unmetered = true`"):
        await run_one(site, agent)
    assert not fake.starts
    site.configure("unmetered = true")
    done = await run_one(site, agent)
    assert (done.summary, done.usage.cost_usd) == ("Done.", None) and "ran unmetered" in done.evidence[-1]


@pytest.mark.parametrize(
    ("fields", "options", "flags"),
    [
        ({}, {}, []),  # the run's model is of another provider
        ({}, {"model": "opus", "effort": "low"}, ["--model=opus", "--effort=low"]),
        (
            {"model": "anthropic/own", "effort": "high"},
            {"model": "opus", "effort": "low"},
            ["--model=own", "--effort=high"],
        ),
    ],
)
async def test_the_nearest_model_and_effort_reach_it(site, fake, fields, options, flags):
    fake("claude", claude_says("Done."))
    await run_one(site, options=options, **fields)
    assert [word for word in fake.starts[0].split() if word.startswith(("--model", "--effort"))] == flags


async def test_a_follow_up_whose_conversation_is_gone_is_told_the_session(site, fake):
    fake("claude", claude_says("It is heron."), "echo 'No conversation found' >&2; exit 1", claude_says("Done."))
    await site.run("Think of a bird.", agent="claude-code")
    await site.run("Say it again.", agent="claude-code", session="last")
    assert "--resume=s-1" in fake.starts[1]
    assert all(text in fake.starts[2] for text in ("Think of a bird.", "It is heron.", "Say it again."))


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
    fake("codex", codex_says("Done."))
    assert "cannot be held" in (await run_one(site, "codex", role="narrow")).error and not fake.starts


def test_a_missing_program_is_named_with_how_to_install_it(site, fake):
    fake("codex", "true")
    env = {"PATH": str(fake.folder)}
    assert installed_runners(env) == {"codex": str(fake.folder / "codex")}
    with pytest.raises(UsageError, match="npm install -g @anthropic-ai/claude-code"):
        check_runner("claude-code", env, site.relevo().settings)
