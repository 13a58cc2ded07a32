"""`relevo diff`, `undo`, `apply` and `discard`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence

from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.startup import anywhere, to_look_at

MOST_NAMED = 50


async def diff(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        run = await to_look_at(relevo, arguments.run)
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
        say(_each("Reverted {}", undone.restored) or "Nothing was reverted.")
        notes = (
            undone.saved and f"Copies of what was overwritten are in {undone.saved}",
            _each("Left {} alone: it clashes with a change that was made since.", undone.clashes),
            _each("Cannot bring back {}: it changed while a command ran, and no copy could be kept.", undone.lost),
            _each("Left a change to {}: it was made while a command ran, so it may be yours.", undone.unsure),
            f"To put the run's changes back: relevo apply {run.id}" if undone.restored else "",
        )
        for note in filter(None, notes):
            warn(note)
        if undone.unsure:
            warn(f"To revert those too: relevo undo {run.id} --all")
    return 1 if undone.clashes else 0


async def apply(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        changed = await (await relevo.get(arguments.run)).apply(arguments.task)
    if arguments.json:
        say_json({"changed": changed})
    else:
        say(_each("Changed {}", changed) or "The files already have this patch.")
    return 0


def _each(sentence: str, names: Sequence[str]) -> str:
    lines = [sentence.format(name) for name in names[:MOST_NAMED]]
    if len(names) > MOST_NAMED:
        lines.append(f"The same goes for {len(names) - MOST_NAMED:,} more files, which --json names.")
    return "\n".join(lines)


async def discard(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        await (await relevo.get(arguments.run)).discard(arguments.task)
    if arguments.json:
        say_json({"discarded": arguments.task})
    else:
        say(f"Discarded {arguments.task}")
    return 0
