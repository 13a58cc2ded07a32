"""`relevo gc`."""

from argparse import Namespace

from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.startup import anywhere


async def gc(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        collected = await relevo.gc(arguments.older_than, dry_run=arguments.dry_run)
    if collected.warning:
        warn(f"relevo: {collected.warning}")
    if arguments.json:
        say_json(collected)
        return 0
    count = len(collected.removed)
    say(f"{'Would remove' if arguments.dry_run else 'Removed'} {count:,} run{'' if count == 1 else 's'}.")
    for run, reason in collected.kept.items():
        say(f"Kept {run} and its session: {reason}")
    return 0
