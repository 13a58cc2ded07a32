"""The long chaos run, on PostgreSQL. It fails if any promise is broken: python -m benchmarks.chaos [--seed N]"""

import argparse
import tempfile
import time
from pathlib import Path

from support.chaos import Chaos
from support.postgres import postgres_server
from support.provider import Provider
from support.site import Site


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "tasks": 1000, "workers": 4, "faults": 24}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, began = vars(parser.parse_args()), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server(durable=True) as postgres,
        Provider() as provider,
        Site(Path(folder), provider) as site,
    ):
        site.env["RELEVO_DATABASE_URL"] = postgres.database()
        figures = Chaos(site, provider, postgres, **options).run()
    for name, value in {**options, **figures, "seconds": round(time.monotonic() - began)}.items():
        print(f"{name:24}{value:>10,}")
    print("No task was lost or finished twice, none started early, no event is missing, and the ceiling held.")


if __name__ == "__main__":
    main()
