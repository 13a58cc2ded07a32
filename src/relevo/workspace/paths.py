"""Where things are: a path without its links, the home folder, and the repository around a folder."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path


def real(path: str | Path) -> Path:
    """Like `Path.resolve`, but a loop of links is no error."""
    return Path(os.path.realpath(path))


def home(env: Mapping[str, str]) -> Path:
    """Unlike `Path.home`, it raises nothing for a user who has none, as in a container."""
    return real(env.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111


def matches(folder: Path, pattern: str) -> list[Path]:
    """Like `Path.glob`, but it passes over what cannot be read. After `su`, variables name another user's folders."""
    names = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in names if os.access(folder / name, os.R_OK)]


def repository(folder: Path) -> Path:
    """The top folder of the repository or worktree that holds `folder`, or else `folder` itself."""
    return next((top for top in (folder, *folder.parents) if os.access(top / ".git", os.F_OK)), folder)


def git_folder(top: Path) -> Path | None:
    """Where git keeps the data for the checkout or worktree at `top`."""
    own = top / ".git"
    if own.is_file():
        own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
    pointer = own / "commondir"
    shared = real(own / os.fsdecode(pointer.read_bytes()).strip() if pointer.is_file() else own)
    return shared if (shared / "objects").is_dir() else None  # a command may have written the pointer
