"""Run Relevo and its peers in turn against one scripted provider, and print the figures as Markdown."""

import argparse
import os
import sys
from collections import defaultdict

from benchmarks.peers.stage import staged
from benchmarks.peers.table import CONTESTANTS, setting, table
from benchmarks.peers.trials import REPEATS


def main():
    trials = {trial.__name__: trial for trial in REPEATS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run each trial once")
    parser.add_argument("--only", nargs="+", default=[], choices=[*trials, *CONTESTANTS], help="trials or contestants")
    parser.add_argument("--beside", metavar="COMMIT", help="also run this commit of Relevo")
    options = parser.parse_args()
    titles = {name: title for name, title in CONTESTANTS.items() if name in options.only} or dict(CONTESTANTS)
    if options.beside:
        titles["earlier"] = f"Relevo at {options.beside}"
    names = list(titles)
    samples, load = defaultdict(lambda: defaultdict(list)), os.getloadavg()[0]
    with staged(options.beside) as stage:
        for trial in [trials[name] for name in trials if name in options.only] or REPEATS:
            for repeat in range(1 if options.quick else REPEATS[trial]):
                print(f"{trial.__name__}, round {repeat + 1}", file=sys.stderr)
                first = repeat % len(names)  # nobody always goes first
                for name in names[first:] + names[:first]:
                    for figure, value in trial(stage, name).items():
                        samples[figure][name].append(value)
    print(table(samples, titles), setting(load), sep="\n\n")


if __name__ == "__main__":
    main()
