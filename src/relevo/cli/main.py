"""The `relevo` command: parse the arguments, run one command, and turn errors into one line and an exit status."""

import asyncio
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from relevo.cli.arguments import parse
from relevo.cli.output.printing import say, warn
from relevo.domain.errors import RelevoError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does: no locale may cost a paid answer
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        module, _, name = arguments.handler.partition(":")
        command = getattr(import_module(f"relevo.cli.{module}"), name)  # only the chosen command's code is loaded
        status: int = asyncio.run(command(arguments))
        sys.stdout.flush()
    except RelevoError as error:
        warn(f"relevo: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or what is left in stdout's buffer fails again at exit
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has seen enough
            return 141
        warn(f"relevo: {error}")
        return 1
    return status


async def version(arguments: Namespace) -> int:
    from importlib import metadata

    say(f"relevo {metadata.version('relevo')}")
    return 0
