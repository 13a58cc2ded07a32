"""What a command starts from: its `Relevo`, and whether a person is there."""

import os
import sys
import termios
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from relevo.api import Relevo, Run, follow_ups
from relevo.cli.arguments import options
from relevo.cli.output import wording
from relevo.cli.output.printing import warn
from relevo.domain.errors import NotFoundError, UsageError
from relevo.domain.watcher import Watcher


def here(arguments: Namespace, watcher: Watcher | None = None) -> Relevo:
    """For new work in this workspace, with a word on what of it is ignored."""
    relevo = Relevo(workspace=arguments.folder, watcher=watcher, shared_memory=True, **options(arguments))
    for ignored in relevo.ignored():
        warn(f"relevo: {ignored}")
    return relevo


async def follow_up(relevo: Relevo, arguments: Namespace) -> dict[str, Any]:
    """What the flags change of a session's restrictions, with a word on those that stay."""
    own, given, lift = relevo.settings.options, options(arguments), arguments.lift or ()
    if arguments.session is None:
        if lift:
            raise UsageError("--lift is for what a follow-up keeps. Add --session ID, or leave it out.")
        return {}
    kept = await relevo.runtime.store.read(follow_ups.kept, arguments.session, own, None, relevo.workspace)
    if left := follow_ups.applied(kept, given, lift, own):
        warn(f"relevo: kept from the session: {wording.flags(left)}. To change one, give it again, or use --lift.")
    return given | {"lift": lift}


def anywhere(arguments: Namespace, watcher: Watcher | None = None) -> Relevo:
    """For commands about existing runs. This folder's settings may name the ledger, but must not stand in the way."""
    try:
        return Relevo(workspace=arguments.folder, watcher=watcher)
    except (UsageError, FileNotFoundError):
        if arguments.folder != ".":
            raise
    relevo = Relevo(watcher=watcher)
    relevo.workspace = Path()  # `last` is still this folder's, and a deleted one has none
    with suppress(FileNotFoundError):
        relevo.workspace = Path.cwd()
    return relevo


async def to_look_at(relevo: Relevo, given: str) -> Run:
    """For commands that change nothing: where this workspace has no run, `last` is the newest of all."""
    try:
        return await relevo.get(given)
    except NotFoundError:
        if given != "last" or not (newest := await relevo.runs(limit=1)):
            raise
    warn(f"relevo: this workspace has no runs, so this is the last of {newest[0].workspace or 'those with none'}.")
    return await relevo.get(newest[0].run_id)


def is_terminal(descriptor: int) -> bool:
    """Whether we may draw or read there. A job in the background may not."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp() and os.environ.get("TERM", "dumb") != "dumb"
    except OSError:
        return False


def has_screen() -> bool:
    """Whether a live view may be drawn. A pager on stdout has taken the terminal out of line mode, and keeps it."""
    return is_terminal(2) and (sys.stdout.isatty() or bool(termios.tcgetattr(2)[3] & termios.ICANON))


def stdout_width() -> int | None:
    return os.get_terminal_size(1).columns or None if sys.stdout.isatty() else None
