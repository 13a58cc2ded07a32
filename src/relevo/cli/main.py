"""The `relevo` command: parse the arguments, run one command, and turn errors into one line and an exit status."""

import asyncio
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from relevo.cli.arguments import parse
from relevo.cli.printing import warn
from relevo.domain.errors import RelevoError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(argv)
        module, _, name = arguments.handler.partition(":")
        command = getattr(import_module(f"relevo.cli.{module}"), name)  # only the chosen command's code is loaded
        status: int = asyncio.run(command(arguments))
        sys.stdout.flush()
    except RelevoError as error:
        warn(f"relevo: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
