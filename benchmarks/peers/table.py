"""The figures as a Markdown table, each against its target."""

import os
import platform
import sqlite3
from importlib.metadata import version
from statistics import median
from typing import NamedTuple

from benchmarks.peers.stage import REQUIREMENTS

CONTESTANTS = {"relevo": "Relevo", "langgraph": "LangGraph", "pydantic": "Pydantic AI on DBOS", "bare": "bare loop"}
PEERS = ("langgraph", "pydantic")
PACKAGES = ("langgraph", "langchain", "langgraph-checkpoint-sqlite", "pydantic-ai-slim", "dbos", "openai")


class Row(NamedTuple):
    title: str
    form: str
    scale: float = 1
    times: float | None = None  # the target, as a ratio to the best peer
    most: float | None = None  # or as a ceiling

    def show(self, value):
        return "" if value is None else self.form.format(value * self.scale)


SECONDS, MILLISECONDS, PERCENT = ("{:.2f} s",), ("{:.2f} ms", 1e3), ("{:.0%}",)
ROWS = {
    "start": Row("process start to first answer", *SECONDS, times=6),
    "turn20_wall": Row("time for a turn, 20 turns", *MILLISECONDS, times=5),
    "turn20_cpu": Row("… the contestant's CPU", *MILLISECONDS),
    "turn20_provider": Row("… the provider's CPU", *MILLISECONDS),
    "turn200_wall": Row("time for a turn, 200 turns", *MILLISECONDS, times=5),
    "turn200_cpu": Row("… the contestant's CPU", *MILLISECONDS),
    "turn200_provider": Row("… the provider's CPU", *MILLISECONDS),
    "many_cpu": Row("CPU for 100 agents of 10 turns, 200 ms a call", *SECONDS, times=6),
    "many_wall": Row("… wall time (ideal: 2 s)", *SECONDS, most=2.3),
    "many_provider": Row("… the provider's CPU", *SECONDS),
    "stored": Row("bytes stored after 200 turns", "{:.2f} MB", 1e-6, times=2.5),
    "overspend": Row("spend past a token limit, 6 parallel agents", *PERCENT, most=0),
    "least_spend": Row("… least share of the limit that was used", *PERCENT),
    "repeated": Row("tool effects repeated after `kill -9` inside 3 tools", "{:.0f}", most=0),
    "peak": Row("peak memory, 1,000 agents in one worker", "{:.0f} MB", 1e-6, most=500e6),
}


def table(samples, titles):
    """`samples[figure][contestant]` holds one value for each repeat."""
    head = ["figure", *titles.values(), "best peer ÷ Relevo", "target", "repeats"]
    rows = (_cells(row, samples[key], titles) for key, row in ROWS.items() if key in samples)
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row, samples, names):
    medians = {name: median(values) for name, values in samples.items()}
    ours, best = medians.get("relevo"), min((medians[name] for name in PEERS if name in medians), default=None)
    ratio = target = ""
    if row.times and ours and best:
        ratio, target = f"{best / ours:.2f}", f"{row.times:g} times: {_verdict(best / ours >= row.times)}"
    elif row.most is not None and ours is not None:
        target = f"{f'at most {row.show(row.most)}' if row.most else 'none'}: {_verdict(ours <= row.most)}"
    repeats = max(map(len, samples.values()))
    return [row.title, *(row.show(medians.get(name)) for name in names), ratio, target, str(repeats)]


def _verdict(met):
    return "met" if met else "**missed**"


def setting(load):
    pins = dict(line.split("==") for line in REQUIREMENTS.read_text().split())
    return (
        f"Medians of interleaved repeats; nothing is subtracted. Relevo {version('relevo')}, "
        f"{', '.join(f'{name} {pins[name]}' for name in PACKAGES)}. "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {load:.1f} at the start."
    )
