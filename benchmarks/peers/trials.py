"""The trials. Each runs one contestant once, checks its work, and gives its figures by name."""

import sqlite3
import subprocess
import time
from contextlib import closing

from benchmarks.peers import work
from benchmarks.peers.stage import OURS, expect

TOKEN_LIMITS = (30_000, 100_000)


def start(stage, name):
    """From the start of a process to its answer, on a store that exists. Relevo runs as its CLI, in a git checkout."""
    store, workspace = stage.folder / f"start-{name}", stage.folder / "workspace"
    if not workspace.exists():
        _make_checkout(stage, workspace)
    if not store.exists():
        store.mkdir()
        start(stage, name)
    run = ["run", "--model", f"openai/{work.MODEL}", work.prompt(0, 1)]
    command = [stage.pythons[name].with_name("relevo"), *run] if name in OURS else stage.command(name, "first")
    began = time.perf_counter()
    with stage.process(command, store, cwd=workspace, stderr=subprocess.PIPE) as process:
        answer, seconds = process.stdout.readline(), time.perf_counter() - began
        _, errors = process.communicate()
        expect(f"{name}'s exit status ({errors})", process.returncode, 0)
    _check(stage, name, [answer.strip('"\n')], agents=1, turns=1)
    return {"start": seconds}


def short(stage, name):
    return _turns(stage, name, stage.new_store(), 20)


def long(stage, name):
    store = stage.new_store()
    figures = _turns(stage, name, store, 200)
    for log in store.glob("*-wal"):  # nobody is charged for a write-ahead log that is yet to be folded in
        with closing(sqlite3.connect(str(log).removesuffix("-wal"))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return figures | {"stored": sum(path.stat().st_size for path in store.rglob("*") if path.is_file())}


def many(stage, name):
    seen = stage.drive(name, "timed", stage.new_store(), agents=100, turns=10, delay=0.2)
    books = _check(stage, name, seen["answers"], agents=100, turns=10, warm_up=2)
    return {"many_cpu": seen["cpu"], "many_wall": seen["wall"], "many_provider": books["cpu"]}


def limit(stage, name):
    """The provider's own count, against a limit that six agents share. The worse of two limits."""
    spent = []
    for tokens in TOKEN_LIMITS:
        stage.drive(name, "spend", stage.new_store(), agents=6, tokens=tokens)
        books = stage.books()
        expect(f"whether {name}'s agents got to work", books["calls"] >= 6, True)
        spent.append(books["tokens"] / tokens)
    return {"overspend": max(0, max(spent) - 1), "least_spend": min(spent)}


def kill(stage, name):
    """Three agents are killed, each inside a tool that has had its effect. Then all are resumed to their answers."""
    store = stage.new_store()
    (orders := store / "orders.txt").touch()
    with stage.process(stage.command(name, "order", agents=3), store, BENCHMARK_HANG="1") as process:
        while len(orders.read_text().split()) < 3:
            expect(f"{name}'s exit status before the kill", process.poll(), None)
            time.sleep(0.02)
    answers = stage.drive(name, "recover", store, agents=3)
    expect(f"{name}'s answers", answers, [work.answer(0)] * 3)
    expect(f"{name}'s number of calls", stage.books()["calls"], 6)
    return {"repeated": len(orders.read_text().split()) - 3}


def memory(stage, name):
    if name not in OURS:
        return {}
    seen = stage.drive(name, "crowd", stage.new_store(), agents=1000, turns=10)
    _check(stage, name, seen["answers"], agents=1000, turns=10)
    return {"peak": seen["peak"]}


REPEATS = {start: 15, short: 15, long: 5, many: 5, limit: 1, kill: 1, memory: 1}


def _turns(stage, name, store, turns):
    seen = stage.drive(name, "timed", store, agents=1, turns=turns, delay=0)
    books = _check(stage, name, seen["answers"], agents=1, turns=turns, warm_up=2)
    per_turn = {"wall": seen["wall"] / turns, "cpu": seen["cpu"] / turns, "provider": books["cpu"] / books["calls"]}
    return {f"turn{turns}_{what}": seconds for what, seconds in per_turn.items()}


def _check(stage, name, answers, *, agents, turns, warm_up=0):
    books = stage.books()
    expect(f"{name}'s answers", answers, [work.answer(turns - 1)] * agents)
    expect(f"{name}'s number of calls", books["calls"], agents * turns + warm_up)
    return books


def _make_checkout(stage, workspace):
    workspace.mkdir()
    (workspace / "README.md").write_text("# A project\n")
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        with stage.process([*git, *arguments], workspace) as process:
            expect("git's exit status", process.wait(), 0)
