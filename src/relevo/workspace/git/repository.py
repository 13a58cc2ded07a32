"""Where a workspace's snapshots are kept: among its repository's objects or, if it has none, in Relevo's own."""

import hashlib
import os
import re
import secrets
import shutil
import stat
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from relevo.domain.changes import Edit, Version, object_of
from relevo.workspace.files import shown
from relevo.workspace.git.program import Git, terminated
from relevo.workspace.paths import git_folder, real, repository
from relevo.workspace.paths import home as home_folder
from relevo.workspace.sandbox.policy import Access, system_rules

FILE, PROGRAM, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
STAMPS = "stamps"  # the index of the last whole snapshot
MOST_NAMED = 100  # paths on a command line of git's, which tries each on every file
_EXACT_BYTES = "* -text -filter -ident -working-tree-encoding\n"


class Repository:
    """`git` has a git folder of Relevo's own, so the user's index, filters and hooks play no part."""

    def __init__(self, root: Path, home: Path, env: Mapping[str, str], private: bool | None = None) -> None:
        top = repository(root)
        shared, theirs = git_folder(top), Git.of(top, env)
        if private is None:
            usable = shared is not None and shutil.which("git", path=env.get("PATH"))
            # A repository of dotfiles around the workspace is not the workspace's own, nor is one that ignores it.
            private = not usable or (
                top != root
                and (home_folder(env).is_relative_to(top) or theirs.lookup("check-ignore", root) is not None)
            )
        self.root, self.home, self.env = root, real(home), env
        self.shared = None if private else shared  # the user's git folder
        self.top = top if self.shared else root
        config = self.shared / "config" if self.shared else Path(os.devnull)
        self.hash = "sha256" if re.search(rb"(?i)objectformat\s*=\s*sha256", config.read_bytes()) else "sha1"
        name = hashlib.sha256(os.fsencode(f"{self.top} {self.shared} {self.hash}")).hexdigest()[:16]
        self.folder = self.home / "changes/git" / name
        self.objects = (self.shared or self.folder) / "objects"
        self.git = Git.of(self.top, env).using(GIT_DIR=self.folder, GIT_OBJECT_DIRECTORY=self.objects)
        self.refs = theirs if self.shared else self.git
        if not self.folder.exists():
            self._create()

    @cached_property
    def closed(self) -> list[bytes]:
        """Credentials and Relevo's own data below the top. No snapshot or worktree holds them."""
        hidden = [path for path, access in system_rules(self.env).items() if access is Access.NONE]
        return [self.path(path) for path in (self.home, *hidden) if self.top in path.parents]

    def _create(self) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self.folder.parent))
        self.init(draft, "ref: refs/heads/main")
        try:
            draft.rename(self.folder)
        except OSError:  # another process was first
            shutil.rmtree(draft)

    def init(self, folder: Path, head: str) -> None:
        for name in "objects/info", "refs", "info":
            (folder / name).mkdir(parents=True)
        config = f"[core]\nrepositoryformatversion = {int(self.hash != 'sha1')}\nfilemode = true\nsymlinks = true\n"
        (folder / "config").write_text(
            config + ("" if self.hash == "sha1" else "[extensions]\nobjectformat = sha256\n")
        )
        (folder / "HEAD").write_text(head + "\n")
        (folder / "info/attributes").write_text(_EXACT_BYTES)

    def path(self, file: Path) -> bytes:
        return os.fsencode(file.relative_to(self.top))

    def file(self, path: bytes) -> Path:
        return self.top / os.fsdecode(path)

    def name(self, path: bytes) -> str:
        """The path as agents and users know it."""
        return shown(os.fsencode(os.path.relpath(self.file(path), self.root)))

    def store(self, data: bytes) -> str:
        """Write a loose object, without the cost of a process: a file tool does this twice in each call."""
        blob = b"blob %d\0%b" % (len(data), data)
        name = hashlib.new(self.hash, blob).hexdigest()
        target = self.objects / name[:2] / name[2:]
        try:
            os.utime(target)  # or git may prune it as old
        except OSError:
            target.parent.mkdir(exist_ok=True)
            draft = target.with_name(f"tmp_obj_{secrets.token_hex(6)}")
            draft.write_bytes(zlib.compress(blob, 1))
            draft.replace(target)
        return name

    def version(self, path: bytes) -> Version:
        """Store the user's file as it is now."""
        file = self.file(path)
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = file.lstat().st_mode if real(file.parent) == file.parent else 0
            if stat.S_ISLNK(mode):
                return f"{LINK} {self.store(os.readlink(bytes(file)))}"  # noqa: PTH115 (Path would tidy it)
            if stat.S_ISREG(mode):
                return f"{PROGRAM if mode & stat.S_IXUSR else FILE} {self.store(file.read_bytes())}"
        return None

    def contents(self, versions: Iterable[Version]) -> dict[Version, bytes]:
        wanted = [version for version in set(versions) if version]
        asked = "".join(f"{object_of(version)}\n" for version in wanted).encode()
        data, place = self.git("cat-file", "--batch=%(objectsize)", stdin=asked), 0
        found: dict[Version, bytes] = {None: b""}
        for version in wanted:
            start = data.index(b"\n", place) + 1
            if not data[place : start - 1].isdigit():
                raise FileNotFoundError(0, f"git no longer has the object {object_of(version)}")
            place = start + int(data[place:start]) + 1
            found[version] = data[start : place - 1]
        return found

    def files(self, tree: str, among: Collection[bytes] = ()) -> dict[bytes, Version]:
        """The tree's files, or if some are named, at least those."""
        only = map(os.fsdecode, among if len(among) <= MOST_NAMED else ())
        records = self.git.using(GIT_LITERAL_PATHSPECS="1").records("ls-tree", "-r", "-z", tree, "--", *only)
        entries = (record.split(b"\t", 1) for record in records)
        return {path: b" ".join(facts.split()[::2]).decode() for facts, path in entries}

    def edits(self, before: str, after: str) -> tuple[Edit, ...]:
        words = "diff-tree", "-r", "-z", "--no-renames", before, after
        return () if before == after else as_edits(self.git.records(*words))

    def tree(self, base: str | None, files: Mapping[bytes, Version]) -> str:
        """`base`, or the empty tree, with these files."""
        if base and not files:
            return base
        with self.scratch() as folder:
            git = self.git.at(folder, folder / "index")
            if base:
                with suppress(FileNotFoundError):  # which is usually that very tree
                    shutil.copyfile(self.folder / STAMPS, folder / "index")
                self.read_tree(git, base)
            git("update-index", "-z", "--index-info", stdin=terminated(self.index_lines(files)))
            return git.text("write-tree", "--missing-ok")  # a partial clone lacks some files' contents

    def read_tree(self, git: Git, tree: str) -> list[bytes] | None:
        """Make git's index hold the tree, at the cost of only what differs. Returns those paths, if that is known."""
        words = "diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules=none", tree
        compared = git.attempt(*words) if Path(git.env["GIT_INDEX_FILE"]).exists() else None
        if compared is None or compared.returncode:  # git may have pruned what the index named
            git("read-tree", "-i", "--reset", tree)
            return None
        if wanted := {edit.path: edit.before for edit in as_edits(compared.stdout.split(b"\0")[:-1])}:
            git("update-index", "-z", "--index-info", stdin=terminated(self.index_lines(wanted)))
        return list(wanted)

    def index_lines(self, files: Mapping[bytes, Version]) -> Iterator[bytes]:
        gone = "0 " + "0" * len(hashlib.new(self.hash).hexdigest())
        for path, version in sorted(files.items(), key=lambda item: item[1] is not None):  # removals first
            yield f"{version or gone}\t".encode() + path

    def patch(self, edits: Sequence[Edit], *, binary: bool) -> bytes:
        if not edits:
            return b""
        before = self.tree(None, {edit.path: edit.before for edit in edits})
        after = self.tree(None, {edit.path: edit.after for edit in edits})
        options = ["--no-ext-diff", "--no-textconv", *(["--binary"] if binary else [])]
        return self.git("diff-tree", "-p", "-M", *options, before, after)

    def keep(self, run: str, objects: Iterable[str]) -> None:
        """Refs to trees and blobs keep them from `git gc`, and show in no log."""
        if lines := "".join(f"update refs/relevo/{run}/{name} {name}\n" for name in sorted(set(objects))):
            self.refs("update-ref", "--stdin", stdin=lines.encode())

    def release(self, run: str) -> None:
        lines = self.refs("for-each-ref", "--format=delete %(refname)", f"refs/relevo/{run}/")
        self.refs("update-ref", "--stdin", stdin=lines)
        if not self.shared:  # what is younger may belong to a call in flight
            self.git("prune", "--expire=1.day.ago")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.folder) as folder:
            yield Path(folder)


def as_edits(records: Sequence[bytes]) -> tuple[Edit, ...]:
    """From git's raw diff."""
    found = []
    for facts, path in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old, new, _ = facts[1:].decode().split()
        found.append(Edit(path, _version(old_mode, old), _version(new_mode, new)))
    return tuple(found)


def _version(mode: str, name: str) -> Version:
    """Git writes zeros for a file that is not there."""
    return f"{mode} {name}" if int(mode) else None
