"""The one place that starts git, so that it runs no program of the user's and sees few of their variables."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from relevo.domain.errors import ToolError
from relevo.domain.text import line

GIT = ("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false")
_SETTINGS = """
    core.splitIndex=false core.untrackedCache=false core.ignoreStat=false core.sparseCheckout=false core.safecrlf=false
    diff.suppressBlankEmpty=false merge.conflictStyle=merge submodule.recurse=false core.filesRefLockTimeout=5000
"""
_COMMAND = (*GIT, *(word for setting in _SETTINGS.split() for word in ("-c", setting)))
_PASSED = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_TRIES = 5


class GitError(ToolError):
    """Git could not do what Relevo needs of it."""


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str]

    @classmethod
    def inside(cls, folder: Path, env: Mapping[str, str]) -> "Git":
        """Git for whichever repository holds `folder`."""
        return cls(folder, {name: env[name] for name in _PASSED if name in env}).using(GIT_OPTIONAL_LOCKS="0")

    @classmethod
    def of(cls, folder: Path, env: Mapping[str, str]) -> "Git":
        """Git for the repository whose top is `folder`."""
        return cls.inside(folder, env).using(GIT_DIR=folder / ".git", GIT_WORK_TREE=folder)

    @contextmanager
    def without_repository(self, top: Path) -> Iterator["Git"]:
        """Git for the files below `top`, with their ignore rules but no repository's index or configuration."""
        with tempfile.TemporaryDirectory(prefix="relevo-git-") as empty:
            for name in "objects", "refs", "info":
                Path(empty, name).mkdir()
            Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
            if (exclude := top / ".git/info/exclude").is_file():
                Path(empty, "info/exclude").symlink_to(exclude)
            yield self.using(GIT_DIR=empty, GIT_WORK_TREE=top)

    def using(self, **variables: str | Path) -> "Git":
        return replace(self, env={**self.env, **{name: str(value) for name, value in variables.items()}})

    def at(self, folder: Path, index: Path) -> "Git":
        return replace(self, folder=folder).using(GIT_WORK_TREE=folder, GIT_INDEX_FILE=index)

    def start(self, *words: str | Path, stderr: int | IO[bytes] = subprocess.PIPE) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [*_COMMAND, *words],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,  # so that Ctrl-C does not cut it short
            )
        except OSError as error:
            raise GitError(f"git could not be started in {self.folder} ({error.strerror}). Is it installed?") from None

    def attempt(self, *words: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Git dies of SIGBUS when a file that it has mapped is cut short, so then it is tried again."""
        for _ in range(_TRIES):
            with self.start(*words) as process:
                output, errors = process.communicate(stdin)
            if process.returncode != -signal.SIGBUS:
                break
            if index := self.env.get("GIT_INDEX_FILE"):  # never the user's
                Path(f"{index}.lock").unlink(missing_ok=True)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def __call__(self, *words: str | Path, stdin: bytes = b"") -> bytes:
        done = self.attempt(*words, stdin=stdin)
        if done.returncode:
            raise GitError(f"git {words[0]} failed: {line(done.stderr.decode(errors='replace'), 500)}")
        return done.stdout

    def text(self, *words: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self(*words, stdin=stdin)).strip()

    def lookup(self, *words: str | Path) -> str | None:
        """The answer to a question that may have none."""
        done = self.attempt(*words)
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def records(self, *words: str | Path, stdin: bytes = b"") -> list[bytes]:
        return self(*words, stdin=stdin).split(b"\0")[:-1]


def terminated(records: Iterable[bytes]) -> bytes:
    return b"".join(record + b"\0" for record in records)
