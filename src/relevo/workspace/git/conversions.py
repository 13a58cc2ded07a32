"""Git that converts files as the user's does, for `--branch`: line ends, encodings and Git LFS, but no other filter."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from relevo.workspace.git.program import Git
from relevo.workspace.git.repository import Repository

_FOLLOWED = r"^core\.(autocrlf|eol|attributesfile|excludesfile)$"
_LFS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    # An agent can write .lfsconfig, and this git is in no sandbox: so it downloads nothing.
    "lfs.url": f"file://{os.devnull}",
    "lfs.skipdownloaderrors": "true",
}


def uses_lfs(repo: Repository) -> bool:
    configured = repo.refs.lookup("config", "--get-regexp", r"^filter\.lfs\.(process|clean)$")
    return bool(configured and shutil.which("git-lfs", path=repo.env.get("PATH")))


def lfs_scratch(env: Mapping[str, str], temp: Path) -> dict[str, str]:
    """Variables for commands that cannot write to .git, where Git LFS stores a file even for `git status`."""
    number = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": "lfs.storage",
        f"GIT_CONFIG_VALUE_{number}": str(temp / "lfs"),
    }


def converting(repo: Repository, folder: Path) -> Git:
    """`folder` becomes its git folder."""
    assert repo.shared is not None
    if not folder.exists():
        repo.init(folder, "ref: refs/heads/main")
        follow_attributes(repo, folder)
    settings = dict(users_settings(repo))
    if uses_lfs(repo):
        storage = repo.shared / (repo.refs.lookup("config", "lfs.storage") or "lfs")
        settings |= {**_LFS, "lfs.storage": str(storage)}
    variables = {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return repo.git.using(GIT_DIR=folder, **variables)


def users_settings(repo: Repository) -> list[tuple[str, str]]:
    found = os.fsdecode(repo.refs.attempt("config", "-z", "--get-regexp", _FOLLOWED).stdout).split("\0")[:-1]
    return [(key, value or "true") for key, _, value in (each.partition("\n") for each in found)]


def follow_attributes(repo: Repository, folder: Path) -> None:
    """Make the git folder that `Repository.init` made heed the project's attributes."""
    assert repo.shared is not None
    (folder / "info/attributes").unlink()
    with suppress(FileNotFoundError):
        shutil.copyfile(repo.shared / "info/attributes", folder / "info/attributes")
