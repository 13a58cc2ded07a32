"""Bare `relevo`."""

import sys
from argparse import Namespace

from relevo.cli.arguments import main_parser
from relevo.cli.output.stream import Stream
from relevo.cli.startup import follow_up, here, is_terminal


async def chat(arguments: Namespace) -> int:
    if not (is_terminal(0) and is_terminal(2)):
        main_parser().print_help(sys.stderr)
        return 2
    from relevo.cli.terminal.chat import converse

    async with here(arguments, stream := Stream()) as relevo:
        session = await relevo.session(arguments.session) if arguments.session else None
        return await converse(relevo, stream, session, await follow_up(relevo, arguments))
