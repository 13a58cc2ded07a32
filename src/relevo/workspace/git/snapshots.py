"""A folder's files as a git tree, byte for byte. Submodules and other repositories in it count as plain folders."""

import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relevo.workspace.git.program import Git, GitError, terminated
from relevo.workspace.git.repository import FILE, LINK, PROGRAM, STAMPS, Repository, as_edits
from relevo.workspace.paths import git_folder

MOST_FILE_BYTES = 100_000_000
BUSY_SECONDS = 2
FEW_FILES = 10  # each busy one takes a process
# Never anyone's work, even where the project forgets to ignore them.
CACHES = ("__pycache__/", "*.pyc", ".*_cache/", ".hypothesis/", ".coverage", ".DS_Store", ".relevo-*.tmp")
_DEPENDENCIES = (".venv/", "venv/", "node_modules/", ".tox/", ".env", ".env.local")


class _Found(NamedTuple):
    size: int
    tracked: bool


class _Index(NamedTuple):
    known: set[bytes]
    unchanged: set[bytes]  # those that have not been written since
    doubted: set[bytes]  # the entries of the others, as `_entries` spells them


class _Limits(NamedTuple):
    """On the untracked files of one kind of snapshot."""

    stamps: str  # an index from last time, so that only changed files are read
    each_bytes: int
    files: int
    total_bytes: int


WHOLE = _Limits(STAMPS, MOST_FILE_BYTES, 50_000, 1_000_000_000)
SMALL = _Limits("small-stamps", 2_000_000, 20_000, 200_000_000)


def snapshot(repo: Repository, also: Collection[bytes] = ()) -> str:
    """The user's files that git does not ignore, and the paths in `also` even if it does."""
    return _snapshot(repo, WHOLE, also)[0]


def small_snapshot(repo: Repository) -> tuple[str, set[bytes], list[bytes]]:
    """A snapshot that is cheap to take again and again; the paths in it; and those left out for their size."""
    return _snapshot(repo, SMALL)


def _snapshot(repo: Repository, limits: _Limits, also: Collection[bytes] = ()) -> tuple[str, set[bytes], list[bytes]]:
    tracked = {*repo.refs.records("ls-files", "-z"), *also}
    untracked = _listed(repo, repo.refs, "--others")

    def take(git: Git) -> tuple[str, set[bytes], list[bytes]]:
        held = _indexed(git)
        same = held.unchanged & tracked
        same.difference_update(_closed(repo, same))
        found = dict(_existing(repo, repo.top, untracked | dict.fromkeys(tracked - same, True)))
        large = _too_much(found, limits)
        paths = same
        paths.update(found.keys() - large)
        _update(git, paths, held)
        return git.text("write-tree"), paths, large

    with repo.scratch() as folder:
        index = folder / "index"
        with suppress(FileNotFoundError):
            shutil.copy2(repo.folder / limits.stamps, index)
        try:
            taken = take(repo.git.at(repo.top, index))
        except GitError:  # git may have pruned what that index names
            index.unlink(missing_ok=True)
            taken = take(repo.git.at(repo.top, index))
        with suppress(FileNotFoundError):  # git writes none for an empty folder
            index.replace(repo.folder / limits.stamps)
    return taken


def worktree_snapshot(
    repo: Repository, git: Git, also: Collection[bytes], suspects: Collection[str], written: Iterable[bytes]
) -> str:
    """The files of its index, the new ones that are not ignored, and those in `also`. Only `suspects` have changed."""
    git = git.using(GIT_LITERAL_PATHSPECS="1")
    known, unchanged, _ = held = _indexed(git, suspects)
    unchanged.difference_update(written)  # git goes by whole seconds, so it can miss a write that keeps size and time
    new = _listed(repo, git, "--others", within=suspects) if suspects else {}
    for path in left_out(repo, new):  # an edit to .gitignore must not put the user's ignored files in a patch
        del new[path]
    if also := [path for path in also if path not in known and path not in new]:
        theirs = {path.rstrip(b"/") for path in ignored(repo)}  # which no agent may change unapproved
        also = [path for path in also if theirs.isdisjoint((path, *folders_of(path)))]
    found = dict(_existing(repo, git.folder, dict.fromkeys((*new, *(known - unchanged), *also), True)))
    # A submodule that is not checked out is one entry, which a file inside it must not replace.
    wanted = {path for path in found if unchanged.isdisjoint(folders_of(path))}
    _update(git, wanted | unchanged, held)
    return git.text("write-tree", "--missing-ok")


def left_out(repo: Repository, paths: Iterable[bytes]) -> list[bytes]:
    """Those of the paths that the user has, but that their snapshot does not hold."""
    if not (theirs := [path for path in paths if os.path.lexists(repo.file(path))]):
        return []
    held = set(repo.git.at(repo.top, repo.folder / WHOLE.stamps).records("ls-files", "-z"))
    if not (unheld := [path for path in theirs if path not in held]):
        return []
    outermost = {path.rstrip(b"/") for path in (*ignored(repo), *_snapshot_would_drop(repo))}
    return [path for path in unheld if not outermost.isdisjoint((path, *folders_of(path)))]


def _snapshot_would_drop(repo: Repository) -> list[bytes]:
    return _too_much(dict(_existing(repo, repo.top, _listed(repo, repo.refs, "--others"))), WHOLE)


def _closed(repo: Repository, paths: Iterable[bytes]) -> list[bytes]:
    closed = tuple(path + b"/" for path in repo.closed)
    return [path for path in paths if (path + b"/").startswith(closed)] if closed else []


def folders_of(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def ignored(repo: Repository) -> tuple[bytes, ...]:
    """The outermost of the user's paths that a snapshot leaves out by name."""
    paths = repo.refs.records("ls-files", "-z", "--others", "--ignored", "--directory", *excluding(repo))
    holders = {path[: place + 1] for path in paths for place, byte in enumerate(path[:-1]) if byte == ord("/")}
    return tuple(path for path in paths if path not in holders)


def excluded(repo: Repository) -> list[Path]:
    file = (repo.shared or repo.folder) / "info/exclude"
    return [file] if file.is_file() else []


def excluding(repo: Repository) -> list[str]:
    patterns = CACHES if repo.shared else (*CACHES, *_DEPENDENCIES)
    files = [f"--exclude-from={path}" for path in excluded(repo)]
    return ["--exclude-standard", *files, *(f"--exclude={pattern}" for pattern in patterns)]


def _listed(repo: Repository, git: Git, *kinds: str, within: Iterable[str] = ()) -> dict[bytes, bool]:
    """Each path, and whether git tracks it."""
    records = git.records("ls-files", "-z", "-t", *(kinds or ("--cached", "--others")), *excluding(repo), "--", *within)
    return {record[2:].rstrip(b"/"): not record.startswith(b"?") for record in records}


def _indexed(git: Git, suspects: Collection[str] = (".",)) -> _Index:
    known = set(git.records("ls-files", "-z"))
    written = as_edits(git.records("diff-files", "-z", "--ignore-submodules", "--", *suspects)) if suspects else ()
    doubted = {f"{edit.before}\t".encode() + edit.path for edit in written}
    return _Index(known, known.difference(edit.path for edit in written), doubted)


def _existing(
    repo: Repository, folder: Path, listed: dict[bytes, bool], prefix: bytes = b""
) -> Iterator[tuple[bytes, _Found]]:
    top, closed = bytes(folder) + b"/", set(_closed(repo, (prefix + name for name in listed)))

    @cache
    def is_in_place(inner: bytes) -> bool:
        whole = (top + inner).rstrip(b"/")
        return os.path.realpath(whole) == whole

    for name, tracked in listed.items():
        if (path := prefix + name) in closed:
            continue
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
            yield from _existing(repo, folder, _listed(repo, Git.of(inner, repo.env)), path + b"/")


def _too_much(found: dict[bytes, _Found], limits: _Limits) -> list[bytes]:
    """Huge files, and the largest untracked ones where together they pass the limits."""
    large = [path for path, each in found.items() if each.tracked and each.size > MOST_FILE_BYTES]
    untracked, total = sorted((each.size, path) for path, each in found.items() if not each.tracked), 0
    for number, (size, path) in enumerate(untracked):
        total += size
        if size > limits.each_bytes or number >= limits.files or total > limits.total_bytes:
            large.append(path)
    return large


def _update(git: Git, paths: set[bytes], held: _Index) -> None:
    """Make the index hold these files as they are now."""
    if gone := held.known - paths:
        git("update-index", "-z", "--force-remove", "--stdin", stdin=terminated(gone))
    if not (changed := sorted(paths - held.unchanged)):
        return
    began = time.time()

    def fresh() -> set[bytes]:
        return {path for path in changed if _changed_at(git.folder / os.fsdecode(path)) > began - BUSY_SECONDS}

    def add(busy: set[bytes]) -> None:
        if calm := terminated(path for path in changed if path not in busy):
            git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=calm)
        if entries := terminated(entry for entry in _entries(git, busy) if entry not in held.doubted):
            git("update-index", "-z", "--replace", "--index-info", stdin=entries)

    busy = fresh()
    try:
        add(busy if len(busy) <= FEW_FILES else set())
    except GitError:
        add(fresh())


def _changed_at(file: Path) -> float:
    with suppress(OSError):
        return file.lstat().st_ctime
    return time.time()


def _entries(git: Git, paths: Iterable[bytes]) -> Iterator[bytes]:
    """Index entries for files that may be cut short as they are read, which kills git. We read those for it."""
    for path in paths:
        file = git.folder / os.fsdecode(path)
        with suppress(OSError):
            if file.is_symlink():
                mode, data, option = LINK, os.fsencode(file.readlink()), "--no-filters"
            else:
                mode = PROGRAM if file.stat().st_mode & stat.S_IXUSR else FILE
                data, option = file.read_bytes(), f"--path={os.fsdecode(path)}"
            yield f"{mode} {git.text('hash-object', '-w', '--stdin', option, stdin=data)}\t".encode() + path
