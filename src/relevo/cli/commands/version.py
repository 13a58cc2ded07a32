"""`relevo --version`."""

from argparse import Namespace
from importlib import metadata

from relevo.cli.output.printing import say


async def version(arguments: Namespace) -> int:
    say(f"relevo {metadata.version('relevo')}")
    return 0
