"""Running git so that it starts no program of the user's."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from relevo.domain.errors import ToolError
from relevo.domain.text import line

_SETTINGS = """
    core.hooksPath=/dev/null core.fsmonitor=false core.splitIndex=false core.untrackedCache=false core.quotePath=false
    core.ignoreStat=false core.sparseCheckout=false core.safecrlf=false diff.suppressBlankEmpty=false
    merge.conflictStyle=merge submodule.recurse=false core.filesRefLockTimeout=5000
"""
_GIT = ("git", *(word for setting in _SETTINGS.split() for word in ("-c", setting)))
_PASSED = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitError(ToolError):
    """Git could not do what Relevo needs of it."""


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str]

    @classmethod
    def of(cls, folder: Path, env: Mapping[str, str]) -> "Git":
        """Git for the repository whose top is `folder`."""
        passed = {name: env[name] for name in _PASSED if name in env}
        return cls(folder, passed).using(GIT_DIR=folder / ".git", GIT_WORK_TREE=folder, GIT_OPTIONAL_LOCKS="0")

    def using(self, **variables: str | Path) -> "Git":
        return replace(self, env={**self.env, **{name: str(value) for name, value in variables.items()}})

    def at(self, folder: Path, index: Path) -> "Git":
        return replace(self, folder=folder).using(GIT_WORK_TREE=folder, GIT_INDEX_FILE=index)

    def attempt(self, *words: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        try:  # in a session of its own, so that Ctrl-C does not cut it short
            return subprocess.run(
                [*_GIT, *words], cwd=self.folder, env=self.env, input=stdin, capture_output=True, start_new_session=True
            )
        except OSError as error:
            raise GitError(f"git could not be started in {self.folder} ({error.strerror}). Is it installed?") from None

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

    def records(self, *words: str | Path) -> list[bytes]:
        return self(*words).split(b"\0")[:-1]


def terminated(records: Iterable[bytes]) -> bytes:
    return b"".join(record + b"\0" for record in records)
