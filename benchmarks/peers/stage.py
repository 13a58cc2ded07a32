"""Where the trials run: the peers' own environment, the provider's process, and a clean folder for each trial."""

import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from benchmarks.peers import corpus

CHECKOUT = Path(__file__).parents[2]
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CACHE = platformdirs.user_cache_path("relevo-benchmarks")  # not the temporary folder: a sync in memory costs nothing
PATIENCE_SECONDS = 300
LOCKED = ("--requirement", "requirements.txt", "--editable", ".")
OURS = ("relevo", "earlier")


def install_peers():
    """The peers' Python, which is the same build as Relevo's."""
    home = CACHE / f"peers-{hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]}"
    python = home / "bin" / "python"
    if not python.exists():
        subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, home], check=True)
    subprocess.run([find_uv_bin(), "pip", "sync", "--quiet", "--python", python, REQUIREMENTS], check=True)
    return python


def install_earlier(commit, folder):
    """The Python of another commit of Relevo, installed as this checkout is, with the versions that it locked."""
    folder.mkdir()
    files = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
    python = folder / ".venv" / "bin" / "python"
    for step in ["venv", "--python", sys.executable], ["pip", "install", "--python", python, *LOCKED]:
        subprocess.run([find_uv_bin(), "--quiet", *step], cwd=folder, check=True)
    return python


@contextmanager
def staged(earlier=None):
    pythons = {"peers": install_peers(), "relevo": Path(sys.executable)}
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most_files), most_files))
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if earlier:
            pythons["earlier"] = install_earlier(earlier, Path(folder, "earlier"))
        stage = Stage(Path(folder), pythons)
        os.sync()  # or the first trial's commits would wait for the installs' writes
        command = [sys.executable, "-m", "benchmarks.peers.provider"]
        with stage.process(command, stage.folder, seconds=24 * 3600) as provider:
            stage.port = int(provider.stdout.readline())
            yield stage


class Stage:
    def __init__(self, folder, pythons):
        self.folder, self.pythons, self.port = folder, pythons, None
        (folder / "pages.json").write_text(json.dumps(corpus.pages(201)))

    def new_store(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def command(self, name, action, **arguments):
        python, contestant = (self.pythons[name], "relevo") if name in OURS else (self.pythons["peers"], name)
        return [python, "-m", "benchmarks.peers.drive", contestant, action, json.dumps(arguments)]

    def drive(self, name, action, store, **arguments):
        """What the contestant printed, once it has ended well."""
        with self.process(self.command(name, action, **arguments), store) as process:
            output = process.stdout.read()
            expect(f"{name}'s exit status", process.wait(), 0)
        return json.loads(output)

    def books(self):
        """What the provider served since the last look."""
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/books")
        return json.load(connection.getresponse())

    @contextmanager
    def process(self, command, store, *, cwd=None, stderr=None, seconds=PATIENCE_SECONDS, **variables):
        """A process with a cleared environment, so with no real key and no tracing. Leaving the block kills it."""
        env = self._environment(store) | variables
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr, "text": True}
        with subprocess.Popen(command, cwd=cwd or store, env=env, **pipes) as process:
            watchdog = threading.Timer(seconds, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def _environment(self, store):
        return {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.folder),
            "PYTHONPATH": str(CHECKOUT),
            "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.port}/v1",
            "OPENAI_API_KEY": "sk-dummy-benchmark-5b1e07c3",
            "PYDANTIC_AI_NO_BANNER": "1",
            "RELEVO_HOME": str(store),
            "BENCHMARK_STORE": str(store),
            "BENCHMARK_PAGES": str(self.folder / "pages.json"),
        }


def expect(what, found, wanted):
    if found != wanted:
        raise SystemExit(f"The trial does not count: {what} was {found!r:.300}, not {wanted!r:.300}.")
