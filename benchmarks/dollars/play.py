"""One job in one program, on a provider of its own."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from support import programs
from support.caching_provider import MODEL, CachingProvider
from support.provider import Answer
from support.site import PROGRAM, Site

from benchmarks.dollars.jobs import Job, Step

PACE = 30  # waits really pass, this many times faster
AT_ONCE = 8
SAID = "That part is clear, and it does not explain the fault, so the next thing to look at is its caller. " * 4
REPORT = "Here is what was wrong, what has been changed to mend it, and how the change has been checked. " * 17


class Clock:
    """Moves only during the job's waits, so that no program's cache lapses because this machine is slow."""

    def __init__(self) -> None:
        self._waits: list[tuple[float, float]] = []

    def wait(self, seconds: float) -> float:
        """Begin a wait, and return how long it really takes."""
        self._waits.append((now := time.monotonic(), now + seconds / PACE))
        return seconds / PACE

    def __call__(self) -> float:
        now, passed, reached = time.monotonic(), 0.0, 0.0
        for start, end in sorted(self._waits):
            passed += max(0, min(end, now) - max(start, reached))
            reached = max(reached, end)
        return passed * PACE


class Relevo:
    rules = "AGENTS.md"

    def __init__(self, site: Site) -> None:
        self.site, self._session = site, []
        site.configure(f'[models."anthropic/{MODEL}"]\ncache_seconds = {300 / PACE}')

    def calls(self, step: Step, command: str) -> list[tuple[str, dict]]:
        path, (old, new) = f"src/{step.file}.txt", change(step)
        tasks = [{"name": name, "role": "researcher", "objective": request(name)} for name in step.agents]
        return {
            "read": [("read_file", {"path": path})],
            "edit": [("edit_file", {"path": path, "old": old, "new": new})],
            "run": [("shell", {"command": command})],
            "delegate": [("delegate", {"tasks": tasks})],
        }[step.kind]

    def ask(self, text: str) -> None:
        self._session = ["--session", self._run(text, *self._session)["session_id"]]

    def fan_out(self, names: list[str]) -> None:
        tasks = [{"name": name, "role": "developer", "objective": request(name)} for name in names]
        (plan := self.site.folder / "plan.json").write_text(json.dumps({"tasks": tasks}))
        self._run("--plan", plan)

    def _run(self, *arguments) -> dict:
        flags = ["--max-cost", "100", "--max-turns", "500", "--concurrency", str(AT_ONCE), "--json"]
        return json.loads(finished(self.site, PROGRAM, "run", *arguments, *flags))


class ClaudeCode:
    rules = "CLAUDE.md"

    def __init__(self, site: Site, ttl: str | None = None) -> None:
        self.site, self._session = site, []
        site.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        site.env |= {"TMPDIR": str(site.folder)} | ({"CLAUDE_CODE_PROMPT_CACHE_TTL": ttl} if ttl else {})

    def calls(self, step: Step, command: str) -> list[tuple[str, dict]]:
        path, (old, new) = str(self.site.workspace / f"src/{step.file}.txt"), change(step)
        agent = {"subagent_type": "general-purpose", "run_in_background": False}
        return {
            "read": [("Read", {"file_path": path})],
            "edit": [("Edit", {"file_path": path, "old_string": old, "new_string": new})],
            "run": [("Bash", {"command": command})],
            "delegate": [("Agent", {"description": name, "prompt": request(name), **agent}) for name in step.agents],
        }[step.kind]

    def ask(self, text: str) -> None:
        self._run(text, *self._session)
        self._session = ["--continue"]

    def fan_out(self, names: list[str]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(self._run, map(request, names)))

    def _run(self, text: str, *flags: str) -> None:
        tools = "--allowedTools=Read,Edit,Bash,Agent"
        finished(self.site, programs.BIN / "claude", "-p", text, "--model", MODEL, tools, *flags)


PLAYERS = {"Relevo": Relevo, "Claude Code": ClaudeCode, "with its 1-hour cache": partial(ClaudeCode, ttl="1h")}


def request(name: str) -> str:
    return f"[{name}] Find the fault in this part, mend it, and say what you did."


def change(step: Step) -> tuple[str, str]:
    return f"total_{step.file:03}_005 = weigh(", f"total_{step.file:03}_005 = weigh_exactly("


def finished(site: Site, program, *arguments) -> str:
    process = site.spawn(*arguments, program=(program,))
    output, errors = process.communicate(timeout=1200)
    assert process.returncode == 0, (output[-2000:], errors[-2000:])
    return output


def play(job: Job, make_player) -> CachingProvider:
    clock, steps = Clock(), [step for each in job.agents.values() for step in each]
    with (
        tempfile.TemporaryDirectory() as folder,
        CachingProvider(clock=clock) as provider,
        Site(Path(folder), provider) as site,
    ):
        player = make_player(site)
        for step in steps:
            site.write(f"src/{step.file}.txt", job.text(step.file))
        site.write("check.sh", 'sleep "$2" && cat "src/$1.txt"\n')
        if job.rules:
            site.write(player.rules, job.rules)
        programs.commit_all(site)

        def answer(step: Step, _request) -> Answer:
            if step.kind == "report":
                return Answer(REPORT, delay=clock.wait(step.thinking))
            calls = player.calls(step, f"sh check.sh {step.file} {clock.wait(step.seconds):.3g}")
            return Answer(SAID, calls, delay=clock.wait(step.thinking))

        for name, own in job.agents.items():
            provider.on(f"[{name}]", *(partial(answer, step) for step in own))
        if "root" not in job.agents:
            player.fan_out(list(job.agents))
        for number, report in enumerate(step for step in job.agents.get("root", ()) if step.kind == "report"):
            player.ask("Now do the same for the next part." if number else request("root"))
            time.sleep(clock.wait(report.seconds))
        check(job, site, provider)
    return provider


def check(job: Job, site: Site, provider: CachingProvider) -> None:
    """Each step was taken once, each edit is in its file, and the model was shown all of each result."""
    assert not provider.refused, provider.refused
    for name, steps in job.agents.items():
        requests = provider.of(f"[{name}]")
        assert len(requests) == len(steps), (name, len(requests))
        for step, after in zip(steps, requests[1:], strict=False):
            if step.kind == "edit":
                assert change(step)[1] in site.read(f"src/{step.file}.txt"), (name, step)
            elif step.kind in ("read", "run"):
                assert job.text(step.file).splitlines()[-1] in after.results[-1], (name, step, after.results[-1][:300])
