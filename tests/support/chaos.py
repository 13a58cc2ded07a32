"""A plan on a fleet whose workers are killed and frozen and whose database restarts, and then an audit of it.

The seed fixes the plan and the faults. Each fault comes after a given number of model calls, whatever the machine.
"""

import json
import random
import shutil
import signal
import subprocess
import threading
from collections import Counter

from support.night import Link
from support.provider import call
from support.remotes import Origin, machine
from support.repos import git, shell
from support.site import task, wait_until

LEASE_SECONDS = 2


class Chaos:
    """Readers, on workers that share a checkout and a home."""

    SHORT_BUDGET = 700  # tokens for each task: too few, so that the first half of the run ends at its ceiling
    CALLS = 2  # for each task
    SECONDS = 1  # likewise, at the very most

    def __init__(self, site, provider, postgres, *, seed, tasks, workers, faults):
        self.site, self.provider, self.postgres = site, provider, postgres
        self.random, self.done = random.Random(seed), Counter()
        self.plan = [self._task(number) for number in range(tasks)]
        kinds = self._kinds()
        chosen = [kinds[number % len(kinds)] for number in range(faults)]
        self.random.shuffle(chosen)
        gap = self.CALLS * tasks / (faults + 2)
        self._faults = [((number + self.random.uniform(0.75, 1.25)) * gap, each) for number, each in enumerate(chosen)]
        site.env["RELEVO_LEASE_SECONDS"] = str(LEASE_SECONDS)
        self._flags = self._prepare()
        site.write("plan.json", json.dumps({"tasks": self.plan}))
        provider.latency = 0.05
        self._workers = [self._worker(number) for number in range(workers)]
        self._thaws = []

    def run(self):
        """Run the plan to its ceiling and then to its end, check every promise, and return what happened."""
        site, ceiling = self.site, self.SHORT_BUDGET * len(self.plan)
        limits = "--concurrency", "12", "--max-tokens", str(ceiling)
        site.cli("run", "--plan", "plan.json", "--detach", *limits, *self._flags)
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
            elif kind in ("waiting", "ready"):
                holders.pop(name, None)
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
        wait_until(lambda: self._strike() or following.poll() is not None, 60 + self.SECONDS * len(self.plan))
        assert following.returncode == 0, following.stderr.read()
        for timer in self._thaws:
            timer.join()
        return self.site.json("show", "last"), list(map(json.loads, followed.read_text().splitlines()))

    def _strike(self):
        if self._faults and len(self.provider.requests) >= self._faults[0][0]:
            self._faults.pop(0)[1](self.random.randrange(len(self._workers)))

    def _kill(self, number):
        self._workers[number].kill()
        self._workers[number] = self._worker(number)
        self.done["kills"] += 1

    def _freeze(self, number):
        worker = self._workers[number]
        worker.send_signal(signal.SIGSTOP)
        self._after_its_lease(lambda: worker.send_signal(signal.SIGCONT))
        self.done["freezes"] += 1

    def _after_its_lease(self, action):
        self._thaws.append(timer := threading.Timer(LEASE_SECONDS * self.random.uniform(1.2, 2), action))
        timer.start()

    def _restart(self, number):
        self._kill(number)  # so that the restart meets a takeover
        self.postgres.stop()
        self.postgres.start()
        self.done["restarts"] += 1

    def _kinds(self):
        return [self._kill, self._freeze, self._kill, self._restart][: 4 if self.postgres else 3]

    def _prepare(self):
        """Make the files and script the model. Returns the run's further flags."""
        self.site.write("notes.txt", "Nothing to report.")
        self.provider.on("Do this part.", call("read_file", path="notes.txt"), "Done.")
        return ()

    def _worker(self, number):
        return self.site.spawn("worker", "--slots", "4", stderr=subprocess.DEVNULL)

    def _task(self, number):
        earlier = range(max(0, number - 60), max(0, number - 10))
        needs = self.random.sample(earlier, min(len(earlier), self.random.randrange(3)))
        return task(f"t{number}", depends_on=[f"t{need}" for need in needs])


class RemoteChaos(Chaos):
    """Writers, on machines that share only PostgreSQL and a git remote. Some lose the database, and some their disk."""

    SHORT_BUDGET = 3000
    CALLS = 4
    SECONDS = 5
    CHECK = '! grep xx marks.txt && for part in parts/*; do test "$(cat $part | xargs)" = "half whole" || exit; done'

    def run(self):
        try:
            return super().run()
        finally:
            for link in self._links.values():
                link.__exit__()

    def _kinds(self):
        return [self._lose_disk, self._cut_off, self._freeze, self._restart, self._kill]

    def _prepare(self):
        marks = "".join(f"{each['name']}:\n-\n-\n" for each in self.plan)
        self._origin, self._links = Origin(self.site, {"marks.txt": marks, "parts/first": "half\nwhole\n"}), {}
        self._disks = Counter()
        self.provider.on("# The diff", "Do a part")
        for each in self.plan:
            self.provider.on(f"[{each['name']}]", lambda request, each=each: self._reply(request, each))
        return "--repo", self._origin.url, "--branch", "night", "--check", self.CHECK

    def _reply(self, request, part):
        """Each step adds to a file, so one that is lost or done twice shows. It looks first only after a cut call."""
        name, needs = part["name"], " ".join(f"parts/{each}" for each in ["first", *part["depends_on"]])
        steps = [
            (f"test -e parts/{name}", f"cat {needs} && echo half >> parts/{name}"),
            (f"grep -q whole parts/{name}", f"sed -i 's/^{name}:/&x/' marks.txt && echo whole >> parts/{name}"),
        ]
        passed = [result.rstrip().endswith("[exit 0]") or "[exit 0]\n" in result for result in request.results]
        if sum(passed) == len(steps):
            return "Done."
        is_done, step = steps[sum(passed)]
        return shell(step if all(passed[-1:]) else f"{is_done} || ({step})")

    def _audit(self, result, events):
        origin, names = self._origin, [each["name"] for each in self.plan]
        assert sorted(origin.tasks()) == sorted(names), "a task has no commit, or two"
        assert result["commit"] == origin.git("rev-parse", "night")
        git(self.site, "clone", "-q", "-b", "night", origin.url, delivered := self.site.folder / "delivered")
        assert (delivered / "marks.txt").read_text() == "".join(f"{name}:x\n-\n-\n" for name in names)
        assert {path.name for path in delivered.glob("parts/*")} == {"first", *names}
        subprocess.run(["sh", "-c", self.CHECK], cwd=delivered, check=True)
        assert machine(self.site, "laptop").cli("diff", result["run_id"]).stdout.count("+whole") == len(names)
        return super()._audit(result, events) | {"commits": len(names)}

    def _lose_disk(self, number):
        self._workers[number].kill()
        self._workers[number].wait()
        shutil.rmtree(self._machine(number).folder, ignore_errors=True)  # a git of its own may still be writing
        self._disks[number] += 1
        self._workers[number] = self._worker(number)
        self.done["disks lost"] += 1

    def _cut_off(self, number):
        (link := self._links[number]).go_silent(for_new_ones_too=True)
        self._after_its_lease(lambda: setattr(link, "is_down", False))
        self.done["cut off"] += 1

    def _machine(self, number):
        return machine(self.site, f"machine-{number}-{self._disks[number]}")

    def _worker(self, number):
        if number not in self._links:
            self._links[number] = Link(self.postgres.port)
        there, ports = self._machine(number), (f":{each.port}/" for each in (self.postgres, self._links[number]))
        there.env["RELEVO_DATABASE_URL"] = there.env["RELEVO_DATABASE_URL"].replace(*ports)
        return there.spawn("worker", "--slots", "2", stderr=subprocess.DEVNULL)

    def _task(self, number):
        return super()._task(number) | {"role": "developer"}
