"""`relevo serve`: as a process, or inside the test's own event loop."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import websockets

TOKEN = "dummy-server-token-5e1b7c"
SIGNED = {"Authorization": f"Bearer {TOKEN}"}


class Client(httpx2.AsyncClient):
    def __init__(self, url):
        super().__init__(base_url=url, headers=SIGNED, trust_env=False, timeout=30, verify=False)  # it has no TLS
        self.url = url

    async def json(self, path, **params):
        response = await self.get(path, params=params or None)
        assert response.status_code == 200, response.text
        return response.json()

    async def do(self, path, status=200, /, **body):
        response = await self.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()

    async def start(self, task="[root] Do the job.", **body):
        return (await self.do("/sessions", 202, task=task, **body))["run_id"]

    async def until(self, run, status):
        async with asyncio.timeout(60):
            while (found := await self.json(f"/runs/{run}"))["status"] != status:
                await asyncio.sleep(0.02)
        return found

    def socket(self, run, query="", **options):
        url = f"ws{self.url.removeprefix('http')}/runs/{run}/stream?{query}"
        return websockets.connect(url, proxy=None, **{"additional_headers": SIGNED, **options})


def spawn_server(site, *flags):
    """The process, and the link that it printed."""
    process = site.spawn("serve", "--json", "--port", "0", *flags)
    printed = process.stdout.readline()
    assert printed, process.stderr.read()
    return process, json.loads(printed)["url"]


@asynccontextmanager
async def served(site, *, workspaces=(), worker=True, hosts=(), **flags):
    from relevo.api.scope import Scope
    from relevo.server.guard import Gate
    from relevo.server.serving import address, listen, serving
    from relevo.server.stream import LiveText

    live = LiveText()
    async with site.relevo(watcher=live, **flags) as relevo:
        scope = Scope(relevo, flags, [site.workspace, *workspaces], ["default"])
        if worker:
            await relevo.worker()
        with listen("127.0.0.1", 0) as listener:
            async with serving(listener, scope, Gate(TOKEN, hosts), live), Client(address(listener)) as client:
                yield client
