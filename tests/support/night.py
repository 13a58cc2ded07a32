"""What a night needs: a machine that sleeps, someone who hears notices, and a link that goes silent."""

import json
import os
import signal
import socket
import sqlite3
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The file holds how far the wall clock is put on, and how far the monotonic one is put back.
CLOCKS = """import pathlib, time
wall, steady, shifts = time.time, time.monotonic, pathlib.Path(__file__).with_name("shifts")
time.time = lambda: wall() + float(shifts.read_text().split()[0])
time.monotonic = lambda: steady() - float(shifts.read_text().split()[1])
"""


class Clocks:
    """Those of the processes that a site starts."""

    def __init__(self, site):
        self._folder, self._on, self._back = site.folder / "clocks", 0, 0
        self._folder.mkdir()
        (self._folder / "sitecustomize.py").write_text(CLOCKS)
        site.env["PYTHONPATH"] = str(self._folder)
        self.jump(0)

    def jump(self, seconds):
        """As after a suspend, for a ledger that has the machine's clock."""
        self._on += seconds
        (draft := self._folder / "draft").write_text(f"{self._on} {self._back}")
        draft.replace(self._folder / "shifts")

    def suspend(self, processes, seconds):
        """Stop the processes while every wall clock goes on, a database server's too. The caller continues them."""
        began = time.monotonic()
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        time.sleep(seconds)
        self._back += time.monotonic() - began
        self.jump(0)


class Hook(ThreadingHTTPServer):
    """Takes notices, after refusing the first `refusals`."""

    def __init__(self, refusals=0):
        hook, self.heard, self.refused, self.refusals = self, [], [], refusals

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                refuses = len(hook.refused) < hook.refusals
                notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                (hook.refused if refuses else hook.heard).append(notice)
                self.send_response(503 if refuses else 204)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/heron-51c7e0"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def types(self):
        return [notice["type"] for notice in self.heard]


class Link:
    """A proxy to a port of this machine. A connection that has gone silent stays open, and passes nothing."""

    def __init__(self, port):
        self._target, self._sockets, self._silent, self.is_down = port, [], set(), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._listener, *self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def go_silent(self, *, for_new_ones_too):
        self.is_down = for_new_ones_too
        self._silent |= set(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionError:  # the server is restarting
                    near.close()
                    continue
                self._sockets += near, far
                self._silent |= {near, far} if self.is_down else set()
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    sink.sendall(data)
            if source not in self._silent:
                sink.shutdown(socket.SHUT_WR)


def freeze(site, process):
    while True:  # not inside a write, which on SQLite would hold everyone up
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.05)
        if site.env.get("RELEVO_DATABASE_URL") or _is_free(site.home / "ledger.sqlite"):
            break
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(0.05)


def _is_free(ledger):
    with closing(sqlite3.connect(ledger, timeout=0)) as connection, suppress(sqlite3.OperationalError):
        return connection.execute("BEGIN IMMEDIATE")
