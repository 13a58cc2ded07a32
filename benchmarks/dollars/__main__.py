"""Print what each job costs in each program."""

import argparse

from benchmarks.dollars.jobs import JOBS
from benchmarks.dollars.play import PLAYERS, play

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
parser.add_argument("--programs", nargs="+", choices=list(PLAYERS), default=list(PLAYERS))
chosen = parser.parse_args()

print(f"| job | {' | '.join(chosen.programs)} |\n|{' --- |' * (1 + len(chosen.programs))}")
rows = []
for job in map(JOBS.get, chosen.jobs):
    rows.append([play(job, PLAYERS[name]).dollars for name in chosen.programs])
    print(f"| {job.about} | {' | '.join(f'${dollars:.3f}' for dollars in rows[-1])} |", flush=True)
print(f"| in all | {' | '.join(f'${sum(column):.3f}' for column in zip(*rows, strict=True))} |")
