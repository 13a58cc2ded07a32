"""Where a checkout stands, as far as that can be told at once."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from relevo.workspace.files import shown
from relevo.workspace.git.program import Git, GitError
from relevo.workspace.paths import git_folder, repository

MOST_SECONDS = 0.25
MOST_INDEX_BYTES = 2_000_000  # about 20,000 files, each of which `git status` would look at
# `git status` would run a filter that the repository's own settings name, outside any sandbox.
_MAY_RUN_PROGRAMS = re.compile(rb"\[\s*(filter|include)|worktreeconfig", re.IGNORECASE)


class State(NamedTuple):
    branch: str | None  # None: HEAD is detached, or git alone can tell
    changes: list[str] | None  # as `git status --short` gives them; None if that is not quick


def state_of(folder: Path, env: Mapping[str, str]) -> State | None:
    """None outside a repository. It starts git at most once."""
    top = repository(folder)
    try:
        if (shared := git_folder(top)) is None:
            return None
        own = top / ".git"
        if own.is_file():
            own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
        head = re.fullmatch(rb"ref: refs/heads/([^.].*)", (own / "HEAD").read_bytes().strip())
        is_large = (own / "index").exists() and (own / "index").stat().st_size > MOST_INDEX_BYTES
        is_quick = not is_large and not _MAY_RUN_PROGRAMS.search((shared / "config").read_bytes())
    except OSError:
        return State(None, None)
    return State(shown(head[1]) if head else None, _changes(folder, env) if is_quick else None)


def _changes(folder: Path, env: Mapping[str, str]) -> list[str] | None:
    git = Git.inside(folder, env).using(GIT_ALLOW_PROTOCOL="none")  # a partial clone would fetch what it lacks
    plain = ("-c", "color.status=false", "-c", "status.relativePaths=true")
    words = ("status", "--short", "--no-branch", "--no-renames", "--ignore-submodules", "--untracked-files=normal", ".")
    try:
        with git.start(*plain, *words) as process:
            try:
                output, _ = process.communicate(timeout=MOST_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                return None
    except GitError:
        return None
    return None if process.returncode else shown(output).splitlines()
