"""`relevo diff`, `undo` and `apply`."""

import shlex
import sys
from argparse import Namespace

from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.startup import anywhere


async def diff(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        run = await relevo.get(arguments.run)
        patch, held_back = await run.diff(arguments.task), await run.held_back()
    if arguments.json:
        say_json({"run_id": run.id, "patch": patch.decode(errors="backslashreplace"), "held_back": held_back})
        return 0
    if not patch:
        warn("No changes.")
    elif sys.stdout.isatty():
        say(patch.decode(errors="backslashreplace").removesuffix("\n"))
    else:  # byte for byte, or git could not apply it
        sys.stdout.buffer.write(patch)
    if b"[secret:" in patch:
        warn("Secrets are masked here, so git cannot apply this exactly. relevo apply and relevo undo can.")
    for task in held_back:
        if arguments.task is None:
            warn(f"A patch was held back. See it with: relevo diff {run.id} {shlex.quote(task)}")
        elif arguments.task == task:
            warn(f"This patch was held back. Take it with: relevo apply {run.id} {shlex.quote(task)}")
    return 0


async def undo(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        run = await relevo.get(arguments.run)
        undone = await run.undo(unsure_too=arguments.all)
    if arguments.json:
        say_json(undone)
    else:
        say("\n".join(f"Reverted {name}" for name in undone.restored) or "Nothing was reverted.")
        if undone.saved:
            warn(f"Copies of what was overwritten are in {undone.saved}")
        for name in undone.clashes:
            warn(f"Left {name} alone: it clashes with a change that was made since.")
        for name in undone.unsure:
            warn(f"Left a change to {name}: it was made while a command ran, so it may be yours.")
        if undone.unsure:
            warn(f"To revert those too: relevo undo {run.id} --all")
    return 1 if undone.clashes else 0


async def apply(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        changed = await (await relevo.get(arguments.run)).apply(arguments.task)
    if arguments.json:
        say_json({"changed": changed})
    else:
        say("\n".join(f"Changed {name}" for name in changed) or "The files already have this patch.")
    return 0
