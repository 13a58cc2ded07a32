"""A folder's files as a git tree, byte for byte. Submodules and other repositories in it count as plain folders."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relevo.workspace.git.program import Git, GitError, terminated
from relevo.workspace.git.repository import SUBMODULE, Repository
from relevo.workspace.paths import git_folder

MOST_FILE_BYTES = 100_000_000
MOST_UNTRACKED_FILES = 50_000
MOST_UNTRACKED_BYTES = 1_000_000_000
SMALL_FILE_BYTES, SMALL_FILES, SMALL_TOTAL_BYTES = 2_000_000, 20_000, 200_000_000  # of untracked files
# Never anyone's work, even where the project forgets to ignore them.
CACHES = ("__pycache__/", "*.pyc", ".*_cache/", ".hypothesis/", ".coverage", ".DS_Store", ".relevo-*.tmp")
_DEPENDENCIES = (".venv/", "venv/", "node_modules/", ".tox/", ".env", ".env.local")


class Unrecordable(GitError):
    """The folder holds too much to take a snapshot of."""


class _Found(NamedTuple):
    size: int
    tracked: bool


def snapshot(repo: Repository, also: Collection[bytes] = ()) -> str:
    """The user's files that git does not ignore, and the paths in `also` even if it does."""
    return _snapshot(repo, _sizes(repo, repo.top, _listed(repo, repo.refs)), also)


def small_snapshot(repo: Repository) -> tuple[str, set[bytes], list[bytes]]:
    """A snapshot that is cheap to take again and again; the paths in it; and those left out for their size."""
    sizes = _sizes(repo, repo.top, _listed(repo, repo.refs))
    small = {path: found for path, found in sizes.items() if found.tracked and found.size <= MOST_FILE_BYTES}
    untracked = sorted((found.size, path) for path, found in sizes.items() if not found.tracked)
    room = SMALL_TOTAL_BYTES
    for size, path in untracked[:SMALL_FILES]:
        room -= size
        if size <= SMALL_FILE_BYTES and room >= 0:
            small[path] = sizes[path]
    return _snapshot(repo, small, ()), set(small), [path for path in sizes if path not in small]


def _snapshot(repo: Repository, sizes: dict[bytes, _Found], also: Collection[bytes]) -> str:
    untracked = [size for size, tracked in sizes.values() if not tracked and size <= MOST_FILE_BYTES]
    if len(untracked) > MOST_UNTRACKED_FILES or sum(untracked) > MOST_UNTRACKED_BYTES:
        raise Unrecordable(
            f"{repo.top} holds over {MOST_UNTRACKED_FILES:,} files or {MOST_UNTRACKED_BYTES // 10**9} GB that git"
            " neither tracks nor ignores. Name them in .gitignore, or use --no-worktrees."
        )
    paths = {path for path, found in sizes.items() if found.size <= MOST_FILE_BYTES}
    paths.update(_sizes(repo, repo.top, dict.fromkeys(also, True)))
    known = repo.folder / "stamps"  # an index from last time, so that only changed files are read
    with repo.scratch() as folder:
        index = folder / "index"
        with suppress(FileNotFoundError):
            shutil.copy2(known, index)
        try:
            tree = _write_tree(repo.git.at(repo.top, index), paths)
        except GitError:  # git may have pruned what that index names
            index.unlink(missing_ok=True)
            tree = _write_tree(repo.git.at(repo.top, index), paths)
        with suppress(FileNotFoundError):  # git writes none for an empty folder
            index.replace(known)
    return tree


def worktree_snapshot(repo: Repository, git: Git, also: Collection[bytes]) -> str:
    return _write_tree(git, _sizes(repo, git.folder, _listed(repo, git) | dict.fromkeys(also, True)).keys())


def ignored(repo: Repository) -> tuple[bytes, ...]:
    """The outermost of the user's paths that a snapshot leaves out by name."""
    paths = repo.refs.records("ls-files", "-z", "--others", "--ignored", "--directory", *_excluding(repo))
    holders = {path[: place + 1] for path in paths for place, byte in enumerate(path[:-1]) if byte == ord("/")}
    return tuple(path for path in paths if path not in holders)


def excluded(repo: Repository) -> list[Path]:
    file = (repo.shared or repo.folder) / "info/exclude"
    return [file] if file.is_file() else []


def _excluding(repo: Repository) -> list[str]:
    patterns = CACHES if repo.shared else (*CACHES, *_DEPENDENCIES)
    files = [f"--exclude-from={path}" for path in excluded(repo)]
    return ["--exclude-standard", *files, *(f"--exclude={pattern}" for pattern in patterns)]


def _listed(repo: Repository, git: Git) -> dict[bytes, bool]:
    """Each path, and whether git tracks it."""
    records = git.records("ls-files", "-z", "-t", "--cached", "--others", *_excluding(repo))
    return {record[2:].rstrip(b"/"): not record.startswith(b"?") for record in records}


def _sizes(repo: Repository, folder: Path, listed: dict[bytes, bool]) -> dict[bytes, _Found]:
    return dict(_existing(repo, bytes(folder) + b"/", b"", listed))


def _existing(repo: Repository, top: bytes, prefix: bytes, listed: dict[bytes, bool]) -> Iterator[tuple[bytes, _Found]]:
    own = bytes(repo.home) + b"/"

    @cache
    def is_in_place(folder: bytes) -> bool:
        whole = (top + folder).rstrip(b"/")
        return os.path.realpath(whole) == whole and (top.startswith(own) or not (whole + b"/").startswith(own))

    for name, tracked in listed.items():
        path = prefix + name
        try:
            status = os.lstat(top + path)
        except OSError:
            continue
        if not is_in_place(path.rpartition(b"/")[0]):
            continue
        mode = status.st_mode
        if stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and (mode & 0o444 == 0o444 or os.access(top + path, os.R_OK))):
            yield path, _Found(status.st_size, tracked)
        elif stat.S_ISDIR(mode) and git_folder(inner := Path(os.fsdecode(top + path))):
            yield from _existing(repo, top, path + b"/", _listed(repo, Git.of(inner, repo.env)))


def _write_tree(git: Git, paths: Collection[bytes]) -> str:
    entries = [record.split(b"\t", 1) for record in git.records("ls-files", "-z", "--stage")]
    submodules = tuple(path + b"/" for facts, path in entries if facts.startswith(SUBMODULE.encode()))  # on a branch
    if gone := [path for _, path in entries if path not in paths and path + b"/" not in submodules]:
        git("update-index", "-z", "--force-remove", "--stdin", stdin=terminated(gone))
    present = terminated(sorted(path for path in paths if not path.startswith(submodules)))
    git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=present)
    return git.text("write-tree")
