"""Writing tasks through a bad night, on a fast clock, and then an audit of it.

The clock is that of Relevo's own processes, so the ledger is SQLite. It jumps only while they all wait for a time.
"""

import json
import math
import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing

from support.provider import Answer, call
from support.repos import commit
from support.site import task, wait_until

from relevo.agent.probes import PROBE

INPUT_PRICE, OUTPUT_PRICE = 3, 15
SHORT_BUDGET = 0.02  # dollars for each task: too few, so that the first part of the run ends at its ceiling
SUSPEND_HOURS = 9
CONCURRENCY = 4

# In a suspend only the wall clock moves.
CLOCKS = """
import os, time
_file = os.open(os.path.join(os.path.dirname(__file__), "clock"), os.O_RDONLY)
_wall, _steady = time.time, time.monotonic
def _ahead(): return [float(each) for each in os.pread(_file, 64, 0).split()]
time.time = lambda: _wall() + sum(_ahead())
time.monotonic = lambda: _steady() + _ahead()[0]
"""


class Clock:
    def __init__(self, site):
        (folder := site.folder / "clocks").mkdir()
        (folder / "sitecustomize.py").write_text(CLOCKS)
        site.env["PYTHONPATH"], self._file, self.skipped, self.slept = str(folder), folder / "clock", 0, 0
        self._file.touch()
        self.move()

    def move(self, skip=0, sleep=0):
        self.skipped, self.slept = self.skipped + skip, self.slept + sleep
        with self._file.open("r+") as file:
            file.write(f"{self.skipped:20.3f} {self.slept:20.3f}")

    def now(self):
        return time.time() + self.skipped + self.slept


class BadNight:
    """`hours` is how long the 529s last. The dropped connections last a third of that, and the quota two thirds."""

    def __init__(self, site, provider, *, tasks, hours, workers):
        self.site, self.provider, self.clock, self.done = site, provider, Clock(site), Counter()
        self.names = [f"t{number}" for number in range(tasks)]
        self.trouble, self.trouble_ends, self.answered, self.notices, self.killed = None, 0, 0, [], set()
        self._strikes = [  # after this share of the calls that the tasks need
            (0.08, lambda: self._begin("overloaded", hours)),
            (0.2, self._kill),
            (0.3, lambda: self._begin("dropping", hours / 3)),
            (0.6, self._suspend),
            (0.7, lambda: self._begin("out of quota", hours * 2 / 3)),
            (0.85, self._kill),
        ]
        self._striking = threading.Condition()
        commit(site, {"notes.txt": "A line of the notes.\n" * 250})
        (site.folder / "plan.json").write_text(json.dumps({"tasks": [task(name, "developer") for name in self.names]}))
        site.configure(f'notify = ["{provider.url}/notices"]')
        site.configure(f'[models."openai/scripted"]\ninput_price = {INPUT_PRICE}\noutput_price = {OUTPUT_PRICE}')
        site.env |= {"RELEVO_RETRY_SECONDS": "1", "RELEVO_LEASE_SECONDS": "600"}  # a lease must outlast a jump
        provider.latency, provider.pages["/notices"] = 0.02, self._hear
        provider.on("Do this part.", lambda request: self._reply(lambda: self._work(request)))
        provider.on(PROBE, lambda request: self._reply(lambda: "OK"))
        self._workers = [self._worker() for _ in range(workers)]

    def run(self):
        site, ceiling = self.site, SHORT_BUDGET * len(self.names)
        limits = "--concurrency", str(CONCURRENCY), "--max-cost", str(ceiling)
        site.cli("run", "--plan", site.folder / "plan.json", "--detach", *limits)
        first, at_ceiling = self._endure(), self._bill(self.provider.requests)
        assert first["status"] == "partial" and {gap["limit"] for gap in first["gaps"]} == {"cost"}, first["gaps"][:5]
        assert at_ceiling <= first["usage"]["cost_usd"] <= ceiling
        site.cli("resume", "last", "--detach", "--max-cost", str(ceiling * 100))
        result = self._endure()
        assert result["status"] == "complete", result["gaps"][:5]
        assert not self._strikes, "the run ended before its troubles did"
        assert 0 < self.done["seconds past the quota's reset"] < 30
        assert all(site.read(f"{name}.txt") == self._text(name) for name in self.names), "a task's work did not land"
        events = list(map(json.loads, site.cli("events", "last", "--json").stdout.splitlines()))
        self._audit_attempts(result, events)
        figures = {"ceiling, $": ceiling, "billed at the ceiling, $": at_ceiling, **self._audit_bill(result, events)}
        return {**self.done, **figures, **self._audit_notices(), "hours counted": result["seconds"] / 3600}

    def _audit_attempts(self, result, events):
        lost = [event for event in events if event["type"] == "lease-expired"]
        assert all(int(event["worker"].split("-")[-2]) in self.killed for event in lost), "a live worker lost a task"
        for each in result["tasks"]:
            takeovers = sum(event["task"] == each["name"] for event in lost)
            assert each["attempts"] == 1 + takeovers, f"{each['name']} spent an attempt on the provider's trouble"
        assert result["seconds"] < self.clock.skipped + 3600, "the suspend was counted as work"
        self.done["takeovers"] = len(lost)

    def _audit_bill(self, result, events):
        """A call gave something if it was no probe, and its reply reached the ledger."""
        bill, probes = self._bill(self.provider.requests), self.provider.of(PROBE)
        charges = [event["detail"] for event in events if event["type"] == "model-call"]
        confirmed = sum(each["cost_usd"] for each in charges if "unconfirmed_tokens" not in each)
        useful, charged = (
            confirmed - self._bill(each for each in probes if each.output_tokens),
            result["usage"]["cost_usd"],
        )
        assert confirmed - 1e-6 <= bill <= charged + 1e-6
        return {
            "probes": len(probes),
            "bill, $": bill,
            "% of it for nothing": 100 * (1 - useful / bill),
            "charged to the budget, $": charged,
            "% of that for nothing": 100 * (1 - useful / charged),
        }

    def _audit_notices(self):
        wait_until(lambda: not self._ask("SELECT count(*) FROM notices") or self.clock.move(skip=1))
        heard = Counter(notice["id"] for notice in self.notices)
        assert min(heard.values()) >= 2, "a notice that was refused was not sent again"
        notices = {notice["id"]: notice for notice in self.notices}.values()
        assert [each["status"] for each in notices if each["type"] == "ended"] == ["partial", "complete"]
        assert sum(each["type"] == "stalled" for each in notices) >= self.done["troubles of over 15 minutes"]
        return {"notices": len(notices)}

    def _endure(self):
        def step():
            with self._striking:
                if self._strike_is_due():
                    self._strikes.pop(0)[1]()
                    self._striking.notify_all()
            self._hurry()
            return self._ask("SELECT ended FROM runs")

        wait_until(step, 120 + 5 * len(self.names))
        assert all(worker.poll() is None for worker in self._workers), "a worker ended by itself"
        return self.site.json("show", "last")

    def _strike_is_due(self):
        return self._strikes and self.answered >= self._strikes[0][0] * 3 * len(self.names) and not self._is_down()

    def _reply(self, answer):
        """Calls wait for a strike that is due. On a busy machine the workers could otherwise finish before it came."""
        with self._striking:
            self._striking.wait_for(lambda: not self._strike_is_due(), 60)
            return self._weather() or answer()

    def _hurry(self):
        """Jump to when the run is next due or, while all that run are pausing between retries, a second on."""
        latest = self._ask("SELECT body FROM events ORDER BY seq DESC LIMIT 1")
        due = self._ask("SELECT due FROM runs WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE status = 'running')")
        if due:
            self.clock.move(skip=max(0, due - self.clock.now()))
        elif self._is_down() and json.loads(latest)[2] == "model-retry":
            self.clock.move(skip=0.25)

    def _ask(self, sql):
        with closing(
            sqlite3.connect(f"file:{self.site.home / 'ledger.sqlite'}?mode=ro", uri=True, timeout=30)
        ) as ledger:
            return (ledger.execute(sql).fetchone() or [None])[0]

    def _begin(self, trouble, hours):
        self.trouble, self.trouble_ends = trouble, self.clock.now() + hours * 3600
        self.done[f"hours {trouble}"] = hours
        self.done["troubles of over 15 minutes"] += hours > 0.25

    def _is_down(self):
        return self.clock.now() < self.trouble_ends

    def _weather(self):
        if not self._is_down():
            if self.trouble == "out of quota":
                self.done["seconds past the quota's reset"], self.trouble = self.clock.now() - self.trouble_ends, None
            return None
        reset = {"Retry-After": str(math.ceil(self.trouble_ends - self.clock.now()))}
        troubles = {"overloaded": Answer(status=529), "dropping": Answer(hang_up=True)}
        return troubles.get(self.trouble, Answer(status=429, headers=reset))

    def _work(self, request):
        name, steps = request.prompt.partition("] Do this part.")[0].rpartition("[")[2], len(request.results)
        self.answered += bool(request.tools)
        if steps == 0:
            return call("read_file", path="notes.txt")
        if steps == 1 or "Outcome unknown" in request.results[-1]:  # a kill may fall between the call and its result
            return call("write_file", path=f"{name}.txt", content=self._text(name))
        return "Written."

    def _hear(self, notice):
        """Each notice is refused once."""
        is_new = all(notice["id"] != each["id"] for each in self.notices)
        self.notices.append(notice)
        return (503 if is_new else 200), {}

    def _kill(self):
        busy = self._ask("SELECT worker FROM tasks WHERE status = 'running'") or ""
        worker = next((each for each in self._workers if f"-{each.pid}-" in busy), self._workers[0])
        worker.kill()
        self.killed.add(worker.pid)
        self._workers[self._workers.index(worker)] = self._worker()
        self.done["kills"] += 1

    def _suspend(self):
        for worker in self._workers:
            worker.send_signal(signal.SIGSTOP)
        self.clock.move(sleep=SUSPEND_HOURS * 3600)
        for worker in self._workers:
            worker.send_signal(signal.SIGCONT)
        self.done["hours asleep"] = SUSPEND_HOURS

    def _worker(self):
        return self.site.spawn("worker", "--slots", str(CONCURRENCY), stderr=subprocess.DEVNULL)

    @staticmethod
    def _text(name):
        return f"A line by {name}.\n" * 120

    @staticmethod
    def _bill(requests):
        return sum(INPUT_PRICE * each.input_tokens + OUTPUT_PRICE * each.output_tokens for each in requests) / 1e6
