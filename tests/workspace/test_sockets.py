"""Loopback, this machine's ports and Unix sockets, also under the Landlock of Ubuntu 24.04."""

import socket
import sys

import pytest
from support.sandbox import sandboxes

from relevo.workspace.sandbox import probe

pytestmark = [sandboxes, pytest.mark.usefixtures("version")]


@pytest.fixture(params=[4, None], ids=["landlock-4", "newest"])
def version(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(probe, "landlock_version", lambda: request.param)


def python(code):
    return [sys.executable, "-I", "-S", "-c", f"import os, socket\n{code}"]


async def test_a_commands_own_servers_can_be_reached(machine):
    code = """
with socket.create_server(("127.0.0.1", 0)) as free:
    address = free.getsockname()
for family, address in (socket.AF_INET, address), (1, os.environ["TMPDIR"] + "/s"), (1, "s"), (1, f"\\0{os.getpid()}s"):
    with socket.create_server(address, family=family) as server, socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address)
        server.accept()[0].sendall(b"heron")
        print(client.recv(5).decode())"""
    assert (await machine.run(python(code))).output == "heron\n" * 4


async def test_node_reaches_its_own_server(machine):
    code = """const server = require("http").createServer((_, reply) => reply.end("heron")).listen(0, async () => {
        console.log(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text()); process.exit() })"""
    assert (await machine.run(["node", "-e", code])).output == "heron\n"


@pytest.mark.parametrize("network", [False, True])
async def test_another_programs_socket_is_closed(machine, tmp_path, network):
    for path in tmp_path / "s", machine.home / "s":
        with socket.create_server(str(path), family=socket.AF_UNIX) as server:
            done = await machine.run(python(f"socket.socket(1).connect('{path}')"), allow_network=network)
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
            assert done.exit_code == 1


async def test_one_port_of_this_machine_can_be_opened_and_no_other(machine):
    with socket.create_server(("127.0.0.1", 0)) as wanted, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (wanted, other)]
        send = "socket.create_connection(('localhost', {}), 5).sendall(b'heron')"
        done = [await machine.run(python(send.format(port)), allow_port=(ports[0],)) for port in ports]
        assert [each.exit_code for each in done] == [0, 1]
        wanted.settimeout(5)
        with wanted.accept()[0] as connection:
            assert connection.recv(5) == b"heron"
