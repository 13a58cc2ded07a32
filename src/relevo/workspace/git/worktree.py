"""A folder with one tree's files, and a small repository of its own that borrows the user's history."""

import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from relevo.workspace.git import branches
from relevo.workspace.git.program import Git, terminated
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import CACHES, excluded, worktree_snapshot
from relevo.workspace.ignored import NODE_CACHES, kept_ignored

MOST_SPARES = 4  # or a long queue of patches would fill the disk


class Worktree:
    """`folder` holds the files and, out of a command's reach, what Relevo knows about them."""

    def __init__(self, repo: Repository, folder: Path) -> None:
        self.repo, self.folder = repo, folder
        self.top = folder / "files" / repo.top.name
        self.root = self.top / repo.root.relative_to(repo.top)
        self._git, self._written = repo.git.at(self.top, folder / "index"), folder / "written"
        self._held: int | None = None

    def create(self, tree: str, base: str, branch: str | None, spare: Path | None = None) -> None:
        """Git in the worktree shows `tree` as uncommitted work on `base`."""
        repo, own = self.repo, self.top / ".git"
        assert repo.shared is not None
        self.folder.mkdir(parents=True, mode=0o700)
        self.hold()
        if spare:
            self._take_over(spare, tree)
        self.root.mkdir(parents=True, exist_ok=True)
        head = branches.head(repo, branch)
        if head is None or branches.tree_of(repo, head) != base:
            head = branches.commit(repo, base, head, "Uncommitted work")
        repo.init(own, head)
        (own / "objects/info/alternates").write_bytes(bytes(repo.objects) + b"\n")
        names = "refs/heads", "refs/tags", "refs/remotes"
        (own / "packed-refs").write_bytes(repo.refs("for-each-ref", "--format=%(objectname) %(refname)", *names))
        patterns = [*(path.read_bytes() for path in excluded(repo)), *map(str.encode, CACHES)]
        (own / "info/exclude").write_bytes(b"\n".join(patterns))
        with suppress(FileNotFoundError):
            shutil.copy(repo.shared / "shallow", own)
        self._git("read-tree", "--reset", "-u", tree)
        (self.folder / "made").touch()
        if tree == base:
            shutil.copy2(self.folder / "index", own)
        else:
            repo.git.at(self.top, own / "index")("read-tree", base)

    def _take_over(self, spare: Path, tree: str) -> None:
        """Start from a used worktree's files: those of `tree` that nothing has touched since git wrote them."""
        try:
            made = (spare / "made").stat().st_ctime_ns
            for name in "files", "index":
                (spare / name).rename(self.folder / name)
            _strip(bytes(self.top), b"", self.repo.files(tree), made)
        except OSError:  # there is none, or a command has locked a folder in it
            remove_folder(self.folder / "files")
            (self.folder / "index").unlink(missing_ok=True)

    def hold(self) -> bool:
        """Mark it as in use, until it is removed or this process ends. False if it already is, or is gone."""
        try:
            self._held = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            self.let_go()
        return self._held is not None

    def let_go(self) -> None:
        if self._held is not None:
            os.close(self._held)
        self._held = None

    @property
    def is_ours(self) -> bool:
        """False once a later claim has put its own worktree at this path."""
        return (
            self._held is not None
            and self.folder.exists()
            and os.path.samestat(os.fstat(self._held), self.folder.stat())
        )

    def include(self, file: Path) -> None:
        """A file that an agent writes by name is part of its work, even if git ignores it."""
        with self._written.open("ab") as written:
            written.write(terminated([os.fsencode(file.relative_to(self.top))]))

    def snapshot(self) -> str:
        (self.folder / "index.lock").unlink(missing_ok=True)  # left by a kill
        written = self._written.read_bytes().split(b"\0")[:-1] if self._written.exists() else []
        return worktree_snapshot(self.repo, self._git, written)

    def ignored(self) -> list[Path]:
        """Its ignored files that are in no snapshot, apart from build output and what it borrows."""
        found = kept_ignored(self.top, Git.of(self.top, self.repo.env).at(self.top, self.folder / "index").env)
        own = []
        for path in found:
            if not os.path.lexists(self.repo.top / path):
                own.append(path)
            elif (folder := self.top / path).is_dir() and not folder.is_symlink():  # new files beside the lent ones
                found += [
                    path / each.name for each in folder.iterdir() if each.name not in (".gitignore", *NODE_CACHES)
                ]
        return own

    def has_commits(self) -> bool:
        return any((self.top / ".git/objects").glob("??/*"))

    def remove(self, spare: Path | None = None) -> None:
        """It is renamed first, so that half a worktree is never mistaken for a whole one. `spare` keeps it."""
        with suppress(FileNotFoundError):
            if spare and len(list(spare.parent.glob("old-*"))) < MOST_SPARES:
                self.folder.rename(spare)
            else:
                remove_folder(self.folder.rename(self.folder.with_name(f"old-{secrets.token_hex(4)}")))
        self.let_go()


def _strip(folder: bytes, prefix: bytes, wanted: Container[bytes], made: int) -> None:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _strip(entry.path, prefix + entry.name + b"/", wanted, made)
            with suppress(OSError):
                os.rmdir(entry)  # noqa: PTH106 (Path takes no bytes)
        elif prefix + entry.name not in wanted or entry.stat(follow_symlinks=False).st_ctime_ns >= made:
            os.unlink(entry)  # noqa: PTH108


def move_into(source: Path, target: Path) -> None:
    """Move a file or a folder's contents, where nothing is in the way."""
    if not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
    elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for entry in list(source.iterdir()):
            move_into(entry, target / entry.name)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):  # what is left is read-only, as some toolchains make it
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
