"""A throwaway Redis server."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def redis_server(port=None):
    """Yield the URL of a new, empty server. Pass an earlier one's `port` to play a restart."""
    program = shutil.which("redis-server")
    assert program, "redis-server is not installed"
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + 20
                while not _listening(port):
                    assert server.poll() is None and time.monotonic() < deadline, "redis-server did not start"
                    time.sleep(0.01)
                yield f"redis://127.0.0.1:{port}"
            finally:
                server.kill()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
