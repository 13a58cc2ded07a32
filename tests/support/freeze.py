"""Have a release write a run in each state that a user can leave one in, and freeze all that it stored.

cd tests && python -m support.freeze PYTHON FORMAT STORE

PYTHON has the release installed, which is driven through its command line alone. STORE is sqlite or postgres.
Do this for both stores whenever a new format is released.
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from support import frozen, programs
from support.postgres import postgres_server
from support.provider import Answer, Provider, call
from support.repos import commit, edit, shell, writer
from support.site import Site, delegate, task, wait_until

FOLDER = Path(__file__).parents[1] / "ledger" / "formats"
# Runs each command line of a JSON list, with a NUL after each one's output. Workers are named after their host.
COMMANDS = """
import json, socket, sys
socket.gethostname = lambda: "host"
from relevo.cli.main import main
for arguments in json.loads(sys.argv[1]):
    status = main(arguments)
    print(end="\\0", flush=True)
sys.exit(status)
"""
PRICES = '[models."openai/priced"]\ninput_price = 1.0\noutput_price = 4.0\nmax_output = 4000\ncontext_window = 100000'
IDENTITY = "[user]\nname = Test\nemail = test@example.com\n"  # or git would write this machine's name
LOOK = call("list_files")
SPEND = Answer("Looking.", LOOK.calls, fill_output=True)
ASK = call("ask_human", question="Which port?", options=["80", "443"])
NEVER = Answer("Late.", delay=600)
CHANGE = edit("a.txt", "one", "two")


class Release:
    def __init__(self, python, site):
        self.python, self.site = python, site

    def spawn(self, *commands):
        return self.site.spawn(json.dumps(commands), program=(self.python, "-c", COMMANDS))

    def cli(self, *commands, status=0):
        process = self.spawn(*commands)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, (commands, process.returncode, stdout, stderr)
        return stdout.split("\0")[:-1]

    def enter(self, name, git=True):
        """Move to a new workspace, in which the user has work that is not committed."""
        self.site.workspace = self.site.folder / frozen.PROJECTS / name
        if git:
            commit(self.site, {"a.txt": "one\n", ".gitignore": "*.local\n"}, "--template=")
        else:
            self.site.write("a.txt", "one\n")
        self.site.write("mine.txt", "mine\n")

    def command(self, name, flags, plan):
        if plan is None:
            return ["run", f"[{name}] Do the job.", *flags.split()]
        (file := self.site.folder / f"{name}.json").write_text(json.dumps({"tasks": plan}))
        return ["run", "--plan", str(file), *flags.split()]

    def run(self, name, status, flags="", *, plan=None, git=True):
        self.enter(name, git)
        self.cli(self.command(name, flags, plan), status=status)

    def start(self, name, flags="", *, plan=None):
        self.enter(name)
        return self.spawn(self.command(name, flags, plan))

    def last(self):
        return json.loads(self.cli(["show", "last", "--json"])[0])

    def printed(self):
        """What it says of each run, by the name of its workspace. `diff` comes last, since it saves killed work."""
        results = json.loads(self.cli(["list", "--limit", "100", "--json"])[0])
        printed = {Path(result["workspace"]).name: {"id": result["run_id"]} for result in results}
        for run, result in zip(printed.values(), results, strict=True):
            id, names = run["id"], ["root", *(each["name"] for each in result["tasks"])]
            commands = [["show", id], ["events", id], *(["show", id, name, "--transcript"] for name in names)]
            shown, events, *transcripts = self.cli(*([*command, "--json"] for command in commands))
            run["result"], run["events"] = json.loads(shown), list(map(json.loads, events.splitlines()))
            run["transcripts"] = dict(zip(names, map(json.loads, transcripts), strict=True))
        diffs = self.cli(*(["diff", run["id"], "--json"] for run in printed.values()))
        texts = self.cli(*(["show", run["id"]] for run in printed.values()))
        for run, diff, text in zip(printed.values(), diffs, texts, strict=True):
            run["diff"], run["text"] = json.loads(diff), text
        return printed


def write_limits(release, provider):
    for name in "cost", "tokens", "session-cost", "session-tokens", "greedy", "own-tokens":
        provider.on(f"[{name}]", SPEND)
    provider.on("[turns]", LOOK)
    for name in "time", "own-time":
        provider.on(f"[{name}]", LOOK, lambda request: NEVER if request.tools else "So far.")
    provider.on("[share]", delegate(task("greedy"), *(task(f"modest-{n}") for n in range(3))), "Most is done.")
    provider.on("[modest-", "Found.")
    release.run("cost", 3, "--model openai/priced --max-cost 0.04")
    release.run("tokens", 3, "--max-tokens 20000", plan=[task("tokens"), task("modest-0", depends_on=["tokens"])])
    release.run("turns", 3, "--max-turns 2")
    release.run("time", 3, "--timeout 4")
    release.run("session-cost", 3, "--model openai/priced --session-max-cost 0.04")
    release.run("session-tokens", 3, "--session-max-tokens 20000")
    release.run("share", 3, "--max-tokens 60000 --concurrency 1")
    release.run("own-tokens", 3, plan=[task("own-tokens", max_tokens=12000)])
    release.run("own-time", 3, plan=[task("own-time", timeout=3)])
    release.run("own-time-command", 3, plan=[{"name": "slow", "command": "sleep 60", "timeout": 1}])


def write_failures(release, provider):
    provider.on("[fix]", CHANGE, "Changed.")
    provider.on("[after]", "Confirmed.")
    provider.on("[failed]", Answer(status=400))
    provider.on("[cancelled]", ASK)
    provider.on("[unwanted]", ASK)
    fix = writer("fix", check="grep three a.txt", max_attempts=1)
    release.run("held-back", 3, plan=[fix, task("after", depends_on=["fix"]), task("modest-0")])
    provider.on("[failed-check]", CHANGE, "Changed.")
    release.run("failed-check", 3, "--check false")
    release.run("failed", 1)
    vital = {"name": "vital", "command": "test -e ready", "critical": True, "max_attempts": 1, "priority": 1}
    release.run("aborted", 1, "--concurrency 1", plan=[vital, task("modest-0")])
    release.run("cancelled", 4, plan=[task("cancelled")])
    release.cli(["cancel", "last"])
    others = [task("after", depends_on=["unwanted"]), task("modest-0"), {**vital, "critical": False}]
    release.run("cancelled-task", 4, plan=[task("unwanted"), *others])
    release.cli(["cancel", "last", "unwanted"])
    release.cli(["resume", "last"], status=3)


def write_changes(release, provider):
    provider.on("[question]", delegate(writer("asker"), task("after", depends_on=["asker"])), "It listens.")
    provider.on("[asker]", CHANGE, shell("echo kept > notes.local"), ASK)
    for name in "changes", "changes-no-git":
        merged = delegate(writer("fix", check="grep two a.txt"))
        provider.on(f"[{name}]", call("write_file", path="new.txt", content="new\n"), merged, "Both changed.")
    provider.on("[approval]", call("shell", command="echo sent > sent.txt", network=True))
    release.run("question", 4)
    release.run("approval", 4)
    release.run("changes", 0)
    release.run("changes-no-git", 0, git=False)
    release.run("branch", 0, "--branch night", plan=[writer("fix")])
    release.run("queued", 0, "--detach", plan=[task("modest-0")])


def write_programs(release, provider):
    """Returns the process of a run whose Claude Code is in the middle of its block."""

    def huge(request):
        request.size = 8_400_000
        return "Read it all."

    site, model = release.site, release.site.env["RELEVO_MODEL"]
    programs.install(site, provider)
    config = Path(site.env["HOME"], ".codex/config.toml")
    config.write_text(f'model = "scripted"\n{config.read_text()}')
    provider.on("[huge]", huge)
    plan = [task("huge", agent="codex"), task("after", agent="codex", depends_on=["huge"])]
    release.run("unpriced", 3, plan=plan)
    waits = programs.runs("claude-code", "touch waiting.local; sleep 600")
    provider.on("[claude-code]", programs.writes("claude-code", "one.txt", "1"), waits)
    process = release.start("claude-code", "--agent claude-code")
    wait_until(lambda: len(provider.of("[claude-code]")) == 2 and release.last()["usage"]["model_calls"] == 2, 120)
    wait_until(lambda: list(site.home.glob("worktrees/*/*/files/*/waiting.local")))
    site.env["RELEVO_MODEL"] = model
    return process


def write_kills(release, provider):
    """They die together, or each would clear up after the one before."""
    site, processes = release.site, [write_programs(release, provider)]
    provider.on("[killed]", CHANGE, shell("echo made > made.txt; echo kept > notes.local"), NEVER)
    processes.append(release.start("killed", plan=[writer("killed")]))
    wait_until(lambda: len(provider.of("[killed]")) == 3)
    provider.on("[open-command]", shell("echo two > a.txt; sleep 600"))
    processes.append(release.start("open-command"))
    wait_until(lambda: site.read("a.txt") == "two\n")
    site.env["RELEVO_RETRY_SECONDS"] = "20"
    processes.append(release.start("retry", plan=[{"name": "flaky", "command": "test -e ready"}]))
    wait_until(lambda: [each["status"] for each in release.last()["tasks"] if each["name"] == "flaky"] == ["waiting"])
    for process in processes:
        process.kill()
        process.wait()
    time.sleep(25)  # until the leases and the pause are over, as they will be when this is thawed


def main(python, version, store):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        provider = stack.enter_context(Provider())
        site = stack.enter_context(Site(folder, provider))
        site.configure(PRICES)
        (folder / "home/.gitconfig").write_text(IDENTITY)
        site.env["TMPDIR"] = tempfile.mkdtemp(dir=folder)
        if store == "postgres":
            server = stack.enter_context(postgres_server())
            site.env["RELEVO_DATABASE_URL"] = url = server.database()
        release = Release(python, site)
        for write in write_limits, write_failures, write_changes, write_kills:
            write(release, provider)
        ledger = (
            frozen.dump_postgres(server, url)
            if store == "postgres"
            else frozen.dump_sqlite(site.home / "ledger.sqlite")
        )
        stored = {**ledger, "files": frozen.files_of(site)}
        frozen.save({**stored, "printed": release.printed()}, FOLDER / f"{int(version):04}-{store}.json.xz", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
