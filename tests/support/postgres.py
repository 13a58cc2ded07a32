"""A throwaway PostgreSQL server."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.redis import free_port


@contextmanager
def postgres_server(*, durable=False):
    """Yield a running `Postgres`. It and its files are gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="relevo-postgres-") as folder:
        server = Postgres(Path(folder), durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()


class Postgres:
    def __init__(self, folder, durable):
        self.port = free_port()
        self._folder, self._data = folder, folder / "data"
        self._programs = _programs()
        self._numbers = itertools.count(1)
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run("initdb", "-D", self._data, "-U", "relevo", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {durable}\nshared_buffers = 64MB\nmax_connections = 200\n")
        rules = self._data / "pg_hba.conf"
        rules.write_text("host all guarded 127.0.0.1/32 scram-sha-256\n" + rules.read_text())  # a user with a password

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return f"postgresql://relevo@127.0.0.1:{self.port}/{name}"

    def sql(self, statement, url=None):
        url = url or f"postgresql://relevo@127.0.0.1:{self.port}/postgres"
        return self._run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, url).strip()

    def offer_tls(self, host):
        """Start again with a self-signed certificate for `host`, and return its file."""
        key, certificate = self._data / "server.key", self._data / "server.crt"
        kind = ["-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-keyout", key, "-out", certificate]
        names = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"]
        subprocess.run(["openssl", "req", *kind, *names], check=True, capture_output=True)
        os.chown(key, self._data.stat().st_uid, -1)
        self.sql("ALTER SYSTEM SET ssl = on")
        self.stop()
        self.start()
        return certificate

    def schema(self, url):
        return self._run("pg_dump", "--schema-only", "--no-owner", url)

    def start(self):
        """Return once it takes connections, on the same port and with the same data as before."""
        self._run("pg_ctl", "-D", self._data, "-l", self._folder / "log", "-w", "start")

    def stop(self):
        """Stop as a crash would, dropping every connection."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "-D", self._data, "-m", "immediate", "-w", "stop")

    def _run(self, program, *arguments):
        command, env = [self._programs / program, *arguments], {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self._folder, env=env, capture_output=True, text=True, **self._account)
        log = self._folder / "log"
        assert done.returncode == 0, f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}"
        return done.stdout


def _programs():
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))  # Debian keeps them off PATH; conda does not
    initdb = packaged[-1] if packaged else shutil.which("initdb")
    assert initdb, "PostgreSQL is not installed: initdb was not found"
    return Path(initdb).resolve().parent
