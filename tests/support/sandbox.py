"""Workspaces under each real sandbox, with a home folder and a repository of their own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from relevo.workspace import Workspace, read_secrets
from relevo.workspace.sandbox import probe

# "bare" is Landlock where user namespaces are forbidden, as in Docker and on Ubuntu 24.04.
SANDBOXES = ["bubblewrap", "landlock", "bare"]
sandboxes = pytest.mark.parametrize("machine", SANDBOXES, indirect=True)
every_mode = pytest.mark.parametrize("machine", [*SANDBOXES, "off"], indirect=True)


class Machine:
    def __init__(self, folder, mode, path):
        self.mode, self.folder = mode, folder
        self.root, self.home, self.state = folder / "my project", folder / "home", folder / "home/state"
        self.root.mkdir()
        self.state.mkdir(parents=True)
        self.env = {"PATH": path, "HOME": str(self.home), "LANG": "C.UTF-8"}

    def write(self, files, root=None):
        for name, text in files.items():
            path = (root or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def git(self, *args, cwd=None):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *who, *args], cwd=cwd or self.root, env=self.env, text=True)

    def commit(self, files):
        self.write(files)
        self.git("init", "-q", "--template=")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")

    def workspace(self, **options):
        usual = {"root": self.root, "no_sandbox": self.mode == "off", "secrets": read_secrets(self.env, self.root)}
        return Workspace(env=self.env, cache=self.state / "cache", hidden=(self.state,), **usual | options)

    def worktree(self, subfolder="", **options):
        tree = self.state / "trees/one"
        self.git("worktree", "add", "-q", "--detach", str(tree))
        return self.workspace(root=tree / subfolder, checkout=self.root / subfolder, **options)

    async def run(self, command, **options):
        return await self.workspace(**options).run(command, timeout=60)


@pytest.fixture(scope="session")
def path_without_bubblewrap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for program in Path("/usr/bin").iterdir():
        if program.name != "bwrap":
            (folder / program.name).symlink_to(program)
    others = [entry for entry in os.environ["PATH"].split(os.pathsep) if not shutil.which("bwrap", path=entry)]
    return os.pathsep.join([*others, str(folder)])


@pytest.fixture(scope="session")
def path_with_broken_bubblewrap(tmp_path_factory):
    """It leads to Landlock as well, and spares each workspace the following of a link for every program."""
    folder = tmp_path_factory.mktemp("broken")
    (folder / "bwrap").symlink_to(shutil.which("false"))
    return os.pathsep.join([str(folder), os.environ["PATH"]])


@pytest.fixture
async def machine(request, monkeypatch, path_with_broken_bubblewrap):
    mode = getattr(request, "param", "bubblewrap")
    candidates = probe._candidates
    if mode == "bare":
        monkeypatch.setattr(probe, "_candidates", lambda env: [one for one in candidates(env) if not one.namespaces])
    if mode == "unavailable":
        monkeypatch.setattr(probe, "_candidates", lambda env: [])
    path = os.environ["PATH"] if mode == "bubblewrap" else path_with_broken_bubblewrap
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # the sandbox hides /tmp whole, which would prove less
        machine = Machine(Path(folder), mode, path)
        assert await machine.workspace().confinement() == {"bare": "landlock"}.get(mode, mode)
        yield machine


@pytest.fixture(params=["namespaces", "bare"])
def mounts(request, monkeypatch):
    """For a site's runs in this process: whether the sandbox has namespaces, or is Landlock alone."""
    candidates = probe._candidates
    if request.param == "bare":
        monkeypatch.setattr(probe, "_candidates", lambda env: [one for one in candidates(env) if not one.namespaces])
    return request.param == "namespaces"
