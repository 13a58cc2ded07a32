"""A sleeping machine's hours are not work."""

import json
import os
import signal
import time

from support.night import Clocks, freeze
from support.provider import Answer
from support.repos import meanwhile
from support.site import wait_until

LEASE = 3


def test_hours_asleep_use_none_of_the_time_limit(site, provider):
    clocks = Clocks(site)
    provider.on("", meanwhile(lambda: clocks.jump(9 * 3600), "Done."))
    result = site.json("run", "Go.")
    assert result["status"] == "complete" and result["seconds"] < 60


def test_a_process_that_slept_keeps_its_command_from_the_first_to_wake(fleet):
    clocks = Clocks(fleet)
    fleet.env["RELEVO_LEASE_SECONDS"] = str(LEASE)
    rival = fleet.spawn("worker", "--queue", "other")
    assert "serves other" in rival.stderr.readline()
    command = "echo once >> started; until [ -e over ]; do sleep 0.05; done"
    plan = fleet.write("plan.json", json.dumps({"tasks": [{"name": "long", "command": command}]}))
    process = fleet.spawn("run", "--plan", plan, "--no-worktrees")
    wait_until(lambda: fleet.read("started"))
    clocks.suspend([process, rival], LEASE * 2)
    os.kill(rival.pid, signal.SIGCONT)
    time.sleep(1)  # two of its sweeps
    os.kill(process.pid, signal.SIGCONT)
    fleet.write("over", "")
    assert process.wait(30) == 0 and fleet.read("started") == "once\n"
    assert "lease-expired" not in fleet.cli("events", "last").stdout
    assert fleet.json("show", "last")["seconds"] < LEASE * 2


def test_one_that_is_frozen_on_a_machine_that_is_awake_loses_them(fleet, provider):
    fleet.env["RELEVO_LEASE_SECONDS"] = str(LEASE)
    provider.on("", Answer("Late.", delay=100))
    process = fleet.spawn("run", "Go.")
    wait_until(lambda: provider.requests)
    fleet.spawn("worker", "--queue", "other")
    freeze(fleet, process)
    wait_until(lambda: "lease-expired" in fleet.cli("events", "last").stdout, pause=0.5)
