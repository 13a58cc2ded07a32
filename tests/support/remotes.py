"""A git remote, by file or behind HTTP with a password, and machines that share nothing but it and the ledger."""

import base64
import copy
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.repos import commit, git

USER, PASSWORD = "ann", "s3cret-0f-the-remote"


class Origin:
    """The site's workspace is left empty: `clone` is a person's own copy."""

    def __init__(self, site, files):
        self._site, self.path, self.clone = site, site.folder / "origin.git", site.folder / "clone"
        self.url = f"file://{self.path}"
        commit(site, files)
        git(site, "clone", "-q", "--bare", ".", self.path)
        site.workspace.rename(self.clone)
        site.workspace.mkdir()

    def git(self, *words):
        return git(self._site, "-C", self.path, *words)

    def files(self, branch="night"):
        return self.git("ls-tree", "-r", "--name-only", branch).split()

    def tasks(self, branch="night"):
        """The task of each of Relevo's commits, oldest first."""
        return self.git("log", "--reverse", "--format=%(trailers:key=Relevo-Task,valueonly)", branch).split()

    def push(self, name, content, branch="night"):
        """A person's commit."""
        start = branch if self.git("branch", "--list", branch) else "main"
        for words in ("fetch", "-q", self.path, start), ("checkout", "-q", "--detach", "FETCH_HEAD"):
            git(self._site, *words, cwd=self.clone)
        (self.clone / name).write_text(content)
        for words in (
            ("add", "-A"),
            ("commit", "-qm", "By hand"),
            ("push", "-q", self.path, f"HEAD:refs/heads/{branch}"),
        ):
            git(self._site, *words, cwd=self.clone)

    def hook(self, name, script):
        (hook := self.path / "hooks" / name).parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)


def machine(site, name, **env):
    """`site` with a disk of its own, all of it in its `folder`."""
    there = copy.copy(site)
    there.folder = site.folder / name
    there.workspace, there.home = there.folder / "workspace", there.folder / "relevo"
    for path in there.workspace, there.home, there.folder / "home":
        path.mkdir(parents=True, exist_ok=True)
    there.env = site.env | {"HOME": str(there.folder / "home"), "RELEVO_HOME": str(there.home)} | env
    return there


class GitServer(ThreadingHTTPServer):
    """`git http-backend` on loopback."""

    def __init__(self, site, origin):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.is_down, self.url = False, f"http://127.0.0.1:{self.server_port}/{origin.path.name}"
        self.url_with_password = self.url.replace("//", f"//{USER}:{PASSWORD}@")
        self.env = {"PATH": site.env["PATH"], "GIT_PROJECT_ROOT": str(site.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return self._answer(503, b"", b"")
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return self._answer(401, b'WWW-Authenticate: Basic realm="git"', b"")
        path, _, query = self.path.partition("?")
        env = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query, "REMOTE_USER": USER}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        env |= {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()}
        done = subprocess.run(
            ["git", "http-backend"], input=body, capture_output=True, env=self.server.env | env, check=False
        )
        return self._answer(200, *done.stdout.split(b"\r\n\r\n", 1))

    def do_POST(self):
        self.do_GET()

    def _answer(self, status, headers, body):
        self.send_response(status)
        for line in headers.decode().splitlines():
            self.send_header(*line.split(": ", 1))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
