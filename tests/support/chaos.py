"""A plan on a fleet whose workers are killed and frozen and whose database restarts, and then an audit of it.

The seed fixes the plan and the faults. Each fault comes after a given number of model calls, whatever the machine.
"""

import json
import random
import signal
import subprocess
import threading
from collections import Counter

from support.provider import call
from support.site import task, wait_until

LEASE_SECONDS = 2
SHORT_BUDGET = 700  # tokens for each task: too few, so that the first half of the run ends at its ceiling


class Chaos:
    def __init__(self, site, provider, postgres, *, seed, tasks, workers, faults):
        self.site, self.provider, self.postgres = site, provider, postgres
        self.random, self.done = random.Random(seed), Counter()
        self.plan = [self._task(number) for number in range(tasks)]
        kinds = [self._kill, self._freeze, self._kill, self._restart][: 4 if postgres else 3]
        chosen = [kinds[number % len(kinds)] for number in range(faults)]
        self.random.shuffle(chosen)
        gap = 2 * tasks / (faults + 2)  # a task makes two calls
        self._faults = [((number + self.random.uniform(0.75, 1.25)) * gap, each) for number, each in enumerate(chosen)]
        site.env["RELEVO_LEASE_SECONDS"] = str(LEASE_SECONDS)
        site.write("notes.txt", "Nothing to report.")
        site.write("plan.json", json.dumps({"tasks": self.plan}))
        provider.latency = 0.05
        provider.on("Do this part.", call("read_file", path="notes.txt"), "Done.")
        self._workers = [self._worker() for _ in range(workers)]
        self._thaws = []

    def run(self):
        """Run the plan to its ceiling and then to its end, check every promise, and return what happened."""
        site, ceiling = self.site, SHORT_BUDGET * len(self.plan)
        site.cli("run", "--plan", "plan.json", "--detach", "--concurrency", "12", "--max-tokens", str(ceiling))
        first, _ = self._endure()
        assert first["status"] == "partial", first["status"]
        assert self.provider.billed <= first["usage"]["total_tokens"] <= ceiling
        figures = {"ceiling": ceiling, "billed at the ceiling": self.provider.billed}

        site.cli("resume", "last", "--detach", "--max-tokens", str(ceiling * 100))
        result, events = self._endure()
        assert result["status"] == "complete", result["gaps"][:5]
        assert not self._faults, "the run ended before its faults did"
        usage = result["usage"]
        assert usage["total_tokens"] - usage["unconfirmed_tokens"] <= self.provider.billed <= usage["total_tokens"]
        assert all(worker.poll() is None for worker in self._workers), "a worker ended by itself"
        return {**self.done, **figures, **self._audit(result, events)}

    def _audit(self, result, events):
        assert [event["seq"] for event in events] == list(range(1, result["last_event"] + 1))
        needs, holders, finished = {each["name"]: each["depends_on"] for each in self.plan}, {}, set()
        for event in events:
            name, kind = event["task"], event["type"]
            if kind == "claimed" and name in needs:
                assert finished >= set(needs[name]), f"{name} started early"
                assert name not in holders and name not in finished, f"{name} was claimed twice"
                holders[name] = event["worker"]
            elif kind in ("succeeded", "partial", "lease-expired") and name in needs:
                assert holders.pop(name) == event["worker"]
                finished |= {name} if kind == "succeeded" else set()
        assert finished == set(needs)
        calls = [event["detail"] for event in events if event["type"] == "model-call"]
        assert sum(each["input_tokens"] + each["output_tokens"] for each in calls) == result["usage"]["total_tokens"]
        lost, kept = sum("unconfirmed_tokens" in each for each in calls), len(calls)
        assert kept - lost <= len(self.provider.requests) <= kept, "a call was made that the ledger does not know"
        expired = sum(event["type"] == "lease-expired" for event in events)
        assert lost <= expired, "a call was lost though its worker was not"
        return {"events": len(events), "leases expired": expired, "calls": kept, "calls lost in flight": lost}

    def _endure(self):
        """Strike until the run has ended. Its follower must outlive the faults too, so they wait until it is open."""
        with (followed := self.site.folder / "followed").open("w") as file:
            following = self.site.spawn("events", "last", "--follow", "--json", stdout=file)
        wait_until(lambda: followed.stat().st_size)
        wait_until(lambda: self._strike() or following.poll() is not None, 60 + len(self.plan))
        assert following.returncode == 0, following.stderr.read()
        for timer in self._thaws:
            timer.join()
        return self.site.json("show", "last"), list(map(json.loads, followed.read_text().splitlines()))

    def _strike(self):
        if self._faults and len(self.provider.requests) >= self._faults[0][0]:
            self._faults.pop(0)[1](self.random.randrange(len(self._workers)))

    def _kill(self, number):
        self._workers[number].kill()
        self._workers[number] = self._worker()
        self.done["kills"] += 1

    def _freeze(self, number):
        worker = self._workers[number]
        worker.send_signal(signal.SIGSTOP)
        timer = threading.Timer(LEASE_SECONDS * self.random.uniform(1.2, 2), worker.send_signal, [signal.SIGCONT])
        self._thaws.append(timer)
        timer.start()
        self.done["freezes"] += 1

    def _restart(self, number):
        self._kill(number)  # so that the restart meets a takeover
        self.postgres.stop()
        self.postgres.start()
        self.done["restarts"] += 1

    def _worker(self):
        return self.site.spawn("worker", "--slots", "4", stderr=subprocess.DEVNULL)

    def _task(self, number):
        earlier = range(max(0, number - 60), max(0, number - 10))
        needs = self.random.sample(earlier, min(len(earlier), self.random.randrange(3)))
        return task(f"t{number}", depends_on=[f"t{need}" for need in needs])
