"""`relevo mcp`."""

from argparse import Namespace
from importlib.util import find_spec

from relevo.api.scope import Scope
from relevo.cli.arguments import options
from relevo.cli.startup import here
from relevo.domain.errors import needs_extra


async def mcp(arguments: Namespace) -> int:
    if not find_spec("mcp"):
        raise needs_extra("relevo mcp", "mcp")
    from relevo.server.mcp_tools import server_for

    relevo, flags = here(arguments), options(arguments)
    scope = Scope(relevo, flags, [arguments.folder], [relevo.settings.options.queue])
    async with relevo:
        if relevo.settings.notify:  # a run whose process was killed cannot tell of its own stall
            relevo.runtime.courier.start()
        await server_for(scope, flags).run_stdio_async()
    return 0
