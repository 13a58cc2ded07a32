"""A throwaway PgBouncer in front of a throwaway PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.redis import free_port
from support.site import wait_until


@contextmanager
def pgbouncer(postgres, url, **settings):
    """Yield the URL that reaches the same database through it."""
    program, port = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"), free_port()
    assert program, "PgBouncer is not installed: run tests/programs/install.sh"
    with tempfile.TemporaryDirectory(prefix="relevo-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        (users := Path(folder, "users")).write_text('"relevo" ""\n')
        usual = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "trust"}
        lines = "".join(f"{name} = {value}\n" for name, value in (usual | {"auth_file": users} | settings).items())
        config = Path(folder, "pgbouncer.ini")
        config.write_text(f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n{lines}")
        as_nobody = ["-u", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([program, "-q", *as_nobody, config], env={}) as server:
            try:
                wait_until(lambda: _listens(port))
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
