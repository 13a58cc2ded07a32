"""The long chaos runs. They fail if any promise is broken: python -m benchmarks.chaos [--repo | --night]"""

import argparse
import tempfile
import time
from pathlib import Path

from support.bad_night import BadNight
from support.chaos import Chaos, RemoteChaos
from support.postgres import postgres_server
from support.provider import Provider
from support.site import Site

MOST_WASTE = 5  # per cent of the bill


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--night", action="store_true", help="writing tasks under a provider's troubles, on SQLite")
    parser.add_argument("--repo", action="store_true", help="writing tasks, on machines that share only a git remote")
    parser.add_argument("--tasks", type=int, help="1,000, or 200 with --night or --repo")
    for name, default in {"seed": 1, "workers": 4, "faults": 24}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        figures = (night if options.night else fleet)(site, provider, options)
    for name, value in {**figures, "seconds": round(time.monotonic() - began)}.items():
        print(f"{name:30}{round(value, 2):>10,}")
    if options.night:
        assert figures["% of it for nothing"] < MOST_WASTE
        print("All work landed, no attempt went on the provider's troubles, the ceiling held, and every notice came.")
    else:
        print("No task was lost or finished twice, none started early, no event is missing, and the ceiling held.")
    if options.repo:
        print("The remote's branch has each task's change exactly once, and passes its check.")


def fleet(site, provider, options):
    kind, tasks = (RemoteChaos, 200) if options.repo else (Chaos, 1000)
    given = {
        "seed": options.seed,
        "tasks": options.tasks or tasks,
        "workers": options.workers,
        "faults": options.faults,
    }
    with postgres_server(durable=True) as postgres:
        site.env["RELEVO_DATABASE_URL"] = postgres.database()
        return given | kind(site, provider, postgres, **given).run()


def night(site, provider, options):
    given = {"tasks": options.tasks or 200, "workers": options.workers}
    return given | BadNight(site, provider, hours=3, **given).run()


if __name__ == "__main__":
    main()
