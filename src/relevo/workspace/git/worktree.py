"""A private copy of the checkout with one tree's files, and a small repository that borrows the user's history."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from relevo.workspace.git import branches, conversions, pool
from relevo.workspace.git.program import Git, terminated
from relevo.workspace.git.repository import MOST_NAMED, Repository
from relevo.workspace.git.snapshots import CACHES, excluded, excluding, folders_of, ignored, left_out, worktree_snapshot
from relevo.workspace.mirror import Mirror, Survey, Written, remove

SMALL_BYTES = 1_000_000  # what is smaller is always copied
MANY_FILES = 100  # git reads each newly copied file whenever it looks, until its index is refreshed
_POOLED = ("files", "index", "copied")
_RULES = (b".gitignore", b".gitattributes")


class Worktree:
    """`folder` holds the files and, out of a command's reach, what Relevo knows about them."""

    def __init__(self, repo: Repository, folder: Path, branch: str | None = None, *, for_reader: bool = False) -> None:
        self.repo, self.folder, self.branch = repo, folder, branch
        self.top = folder / "files" / repo.top.name
        self.root = self.top / repo.root.relative_to(repo.top)
        self.lent: list[str] = []  # too large to copy, so shown read-only
        self.emptied: list[str] = []  # caches that are too large to copy
        self.aimed: list[str] = []  # the files that were made to name the worktree
        self.differing: list[bytes] = []  # the tree's files that are not as the checkout has them
        self.copied = Survey({}, {}, [], [])
        self._mirror, self._written = Mirror(repo.top, self.top, folder), folder / "written"
        kind = ("-branch" if branch else "") + ("-readers" if for_reader else "")  # so that they do not undo each other
        self._pool = pool.pool_of(repo.home, repo.folder.name + kind)
        self._held: int | None = None
        self._is_made = self._has_first_index = False
        self._unsettled = folder / "unsettled"  # in the pool: the only paths at which the index and the files differ

    @cached_property
    def _git(self) -> Git:
        """A branch's trees hold files as they are committed. All others hold them byte for byte."""
        git = conversions.converting(self.repo, self.folder / "git") if self.branch else self.repo.git
        return git.at(self.top, self.folder / "index")

    def create(self, tree: str, base: str, most_bytes: float, since: float | None = None) -> None:
        """Git in the worktree shows `tree` as uncommitted work on `base`. The rest is no older than `since`."""
        vars(self).pop("_git", None)  # its folder went with the worktree that a kill left here
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        if not (pool.take(self._pool, self.folder) and self._mirror.load()):
            remove(self.folder)
            self.folder.mkdir(mode=0o700)
        # A child process that is just starting may still have the last task's lock. Without ours, no work is saved.
        self._held = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(self._held, fcntl.LOCK_EX)
        self.copied = self._mirror.survey(map(os.fsdecode, self.repo.closed), {".git": "modules"}, since)
        self._make_room(most_bytes)
        self._check_out(tree, self._mirror.update(self.copied))
        self.root.mkdir(parents=True, exist_ok=True)
        self._add_history(tree, base)
        self._is_made, self._has_first_index = True, not self.branch

    def _make_room(self, most_bytes: float) -> None:
        """Leave out the largest of what git ignores, until the rest fits."""
        found, top = self.copied, self.repo.top
        if (total := sum(found.sizes.values())) <= most_bytes or self._mirror.can_clone():
            return
        sizes = {path: found.size_of(top, path) for path in (os.fsdecode(p.rstrip(b"/")) for p in ignored(self.repo))}
        for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if total <= most_bytes or sizes[path] < SMALL_BYTES:
                break
            # uv tags a virtual environment too, but no build would fill that again.
            is_cache = (top / path / "CACHEDIR.TAG").exists() and not (top / path / "pyvenv.cfg").exists()
            found.leave_out(path, keep_folder=is_cache)
            (self.emptied if is_cache else self.lent).append(path)
            total -= sizes[path]

    def _check_out(self, tree: str, updated: Written) -> None:
        """Turn the checkout's files into the tree's. Only those that differ are written, and get the present time."""
        git = self._git
        suspects = self._read_tree(tree, updated)
        if self.branch:
            self._mark_sparse()
        if len(updated.made) > MANY_FILES:
            git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
        listing = "ls-files", "-z", "-t", "--modified", "--others", *excluding(self.repo), "--"
        found = git.using(GIT_LITERAL_PATHSPECS="1").records(*listing, *suspects) if suspects else []
        self.differing = [record[2:] for record in found if record.startswith(b"C")]
        extra = {record[2:].rstrip(b"/") for record in found if record.startswith(b"?")}
        forced = self.repo.refs.records("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        extra |= set(forced) - self._indexed() if forced else set()
        for path in extra.difference(left_out(self.repo, extra)):
            self._delete(path)
        if self.differing:
            if self.branch:
                self._fetch(self.differing)
            git("checkout-index", "-f", "-u", "-z", "--stdin", stdin=terminated(self.differing))

    def _read_tree(self, tree: str, updated: Written) -> list[str]:
        """Put the tree in the index, and return where the files may differ from it: "." if that is not known."""
        known = self._unsettled.exists() and not self.branch and len(updated.made) <= MANY_FILES
        earlier = self._unsettled.read_bytes().split(b"\0")[:-1] if known else []
        self._unsettled.unlink(missing_ok=True)
        if not known:
            self._git("read-tree", "-i", "--reset", tree)
        elif (differing := self.repo.read_tree(self._git, tree)) is not None:
            return self._suspects([*earlier, *differing], updated)
        return ["."]

    def _suspects(self, others: Iterable[bytes], written: Written) -> list[str]:
        """Those paths, for git to look at. It must look at "." if they are many, or could change what it sees."""
        paths = {*others, *map(os.fsencode, (*written.made, *written.removed))}
        paths = {path for path in paths if path.partition(b"/")[0] != b".git"}
        if len(paths) > MOST_NAMED or any(path.endswith(_RULES) for path in paths):
            return ["."]
        # Git does not look inside another repository, such as a submodule, for a path that it is given.
        if self._present(folder + b"/.git" for path in paths for folder in folders_of(path)):
            return ["."]
        return list(map(os.fsdecode, paths))

    def _delete(self, path: bytes) -> None:
        remove(self.top / os.fsdecode(path))
        with suppress(OSError):
            for folder in folders_of(path):
                (self.top / os.fsdecode(folder)).rmdir()

    def _mark_sparse(self) -> None:
        """What a sparse checkout leaves out is not in the worktree either, and yet stays in its trees."""
        absent, marked = _skipped(self.repo.refs), _skipped(self._git)
        self._mark("--no-skip-worktree", marked - absent)
        if absent - marked:
            self._mark("--skip-worktree", (absent - marked) & self._indexed())
        self._mark("--no-skip-worktree", self._present(absent & self._indexed()) if absent else [])

    def _present(self, paths: Iterable[bytes]) -> list[bytes]:
        return [path for path in paths if os.path.lexists(bytes(self.top) + b"/" + path)]

    def _mark(self, flag: str, paths: Iterable[bytes]) -> None:
        if lines := terminated(paths):
            self._git("update-index", flag, "-z", "--stdin", stdin=lines)

    def _fetch(self, paths: list[bytes]) -> None:
        """A partial clone gets a file's contents when its own git first asks for them."""
        if any(self.repo.objects.glob("pack/*.promisor")):
            wanted, entries = set(paths), (each.split(b"\t", 1) for each in self._git.records("ls-files", "-z", "-s"))
            names = b"".join(facts.split()[1] + b"\n" for facts, path in entries if path in wanted)
            self.repo.refs.attempt("cat-file", "--batch-check", stdin=names)

    def _add_history(self, tree: str, base: str) -> None:
        repo, own = self.repo, self.top / ".git"
        assert repo.shared is not None
        head = branches.head(repo, self.branch)
        if head is None or branches.tree_of(repo, head) != base:
            head = branches.commit(repo, base, head, "Uncommitted work")
        repo.init(own, head)
        (own / "objects/info/alternates").write_bytes(bytes(repo.objects) + b"\n")
        names = "refs/heads", "refs/tags", "refs/remotes"
        (own / "packed-refs").write_bytes(repo.refs("for-each-ref", "--format=%(objectname) %(refname)", *names))
        lent = (b"/" + os.fsencode(path) for path in self.lent)
        patterns = [*(path.read_bytes() for path in excluded(repo)), *map(str.encode, CACHES), *lent]
        (own / "info/exclude").write_bytes(b"\n".join(patterns))
        with suppress(FileNotFoundError):
            shutil.copy(repo.shared / "shallow", own)
        with (own / "config").open("a") as config:  # or Git LFS would write both, and they are protected
            config.write(f"[core]\nhooksPath = {os.devnull}\n[lfs]\nrepositoryformatversion = 0\n")
        if self.branch:
            conversions.follow_attributes(repo, own)
            for key, value in conversions.users_settings(repo):
                repo.git("config", "--file", own / "config", key, value)
        shutil.copy2(self.folder / "index", own)
        if tree != base:
            self._git.at(self.top, own / "index")("read-tree", "-i", "--reset", base)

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

    def snapshot(self, written: Written | None = None) -> str:
        """It is quicker if told all that has been `written`."""
        (self.folder / "index.lock").unlink(missing_ok=True)  # left by a kill
        if self.branch:
            self._mark("--no-skip-worktree", self._present(_skipped(self._git)))
        named = self._written.read_bytes().split(b"\0")[:-1] if self._written.exists() else []
        suspects = self._suspects(self.differing, written) if written and self._has_first_index else ["."]
        self._has_first_index = False
        files = {os.fsencode(path) for path in (written.made if written else ()) if (self.top / path).is_file()}
        return worktree_snapshot(self.repo, self._git, named, suspects, files.difference(self.differing))

    def now(self) -> int:
        """A time that is after every write so far, and no later than the next."""
        return self._mirror.next_tick()

    def written(self) -> Written:
        """All that differs from the copy of the checkout."""
        if self._mirror.load():
            return self._mirror.written()
        # With no record, as in a worktree that an earlier release made, only what the checkout lacks is its own.
        files = self._files_in(each.name for each in self.top.iterdir() if each.name != ".git")
        own = [path for path in files if not (os.path.lexists(self.repo.top / path) or path.endswith("/.gitignore"))]
        return Written(own, [])

    def outside_the_tree(self, written: Written) -> Written:
        """The part that no snapshot holds, file by file."""
        made = [path for path in written.made if path.partition("/")[0] != ".git"]
        files = self.not_indexed(list(self._files_in(made)))
        return Written(files, list(map(os.fsdecode, left_out(self.repo, map(os.fsencode, written.removed)))))

    def not_indexed(self, paths: list[str]) -> list[str]:
        indexed = self._indexed() if paths else set()
        return [path for path in paths if os.fsencode(path) not in indexed]

    def _indexed(self) -> set[bytes]:
        return set(self._git.records("ls-files", "-z"))

    def _files_in(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            if (file := self.top / path).is_symlink() or file.is_file():
                yield path
            elif file.is_dir() and os.access(file, os.R_OK | os.X_OK):
                yield from self._files_in(f"{path}/{each.name}" for each in file.iterdir())

    def has_commits(self) -> bool:
        return any((self.top / ".git/objects").glob("??/*"))

    def give_back(self, written: Written | None = None) -> None:
        """Take out all that was written, and leave the rest in the pool."""
        (self.folder / "start").unlink(missing_ok=True)
        with suppress(OSError):  # what cannot be cleaned is removed
            if self._mirror.load():
                self._mirror.reset(written := written or self._mirror.written())
                for path in (*self.folder.iterdir(), *self.top.parent.iterdir()):
                    if path != self.top and not (path.parent == self.folder and path.name in _POOLED):
                        remove(path)
                if self._is_made:
                    paths = map(os.fsencode, (*written.made, *written.removed))
                    self._unsettled.write_bytes(terminated({*paths, *self.differing}))
                self.let_go()
                pool.give(self._pool, self.folder, self.repo.top)
        self.remove()
        pool.expire(self.repo.home)

    def remove(self) -> None:
        """It is renamed first, so that half a worktree is never mistaken for a whole one."""
        with suppress(FileNotFoundError):
            remove(self.folder.rename(self.folder.with_name(f"old-{secrets.token_hex(4)}")))
        self.let_go()


def _skipped(git: Git) -> set[bytes]:
    return {record[2:] for record in git.records("ls-files", "-z", "-t") if record.startswith(b"S")}
