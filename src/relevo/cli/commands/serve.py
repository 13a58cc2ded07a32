"""`relevo serve`."""

import asyncio
import gc
import ipaddress
import signal
from argparse import Namespace
from importlib.util import find_spec

from relevo.api import Relevo
from relevo.api.scope import Scope
from relevo.cli.arguments import options
from relevo.cli.output.printing import say_json, warn
from relevo.cli.user_tools import load_tools
from relevo.domain.errors import needs_extra


async def serve(arguments: Namespace) -> int:
    if not all(map(find_spec, ("fastapi", "uvicorn", "websockets", "prometheus_client"))):
        raise needs_extra("Serving", "server")
    from relevo.server.guard import Gate, kept_token
    from relevo.server.serving import address, listen, serving
    from relevo.server.stream import LiveText

    flags, live = options(arguments), LiveText()
    tools = load_tools(arguments.tools or ())
    relevo = Relevo(workspace=arguments.folder, watcher=live, shared_memory=True, **tools, **flags)
    settings = relevo.settings
    queues = arguments.queues or [settings.options.queue]
    scope = Scope(relevo, flags, [arguments.folder, *(arguments.workspaces or ())], queues)
    with listen(arguments.host, arguments.port) as listener:
        async with relevo:
            token = settings.token or kept_token(settings.home)
            stop = _on_signal()
            if settings.notify:  # with no worker too, since that is how a run stalls
                relevo.runtime.courier.start()
            worker = None if arguments.no_worker else await relevo.worker(slots=arguments.slots, queues=queues)
            async with serving(listener, scope, Gate(token, [arguments.host, *(arguments.allow_host or ())]), live):
                link = address(listener) + ("/" if settings.token else f"/?token={token}")
                say_json({"url": link}) if arguments.json else warn(f"Relevo is at {link}")
                if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
                    warn("Other machines can reach it, without encryption. Put it behind a proxy with TLS.")
                gc.freeze()  # each full collection would otherwise walk every loaded module, and hold up events
                await (worker.until(stop) if worker else stop.wait())
                if worker:
                    warn("Stopping once the calls in flight have finished. A second Ctrl-C or SIGTERM cuts them.")
                    stop.clear()
                    endings = [asyncio.create_task(worker.let_go()), asyncio.create_task(stop.wait())]
                    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    return 0


def _on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
