"""This machine's mirror of a remote: a bare repository, and a checkout of each commit that runs start from.

A checkout never moves, so runs share it as they would the user's. All of it can be made again.
"""

import hashlib
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from relevo.domain.threads import in_thread, to_the_end
from relevo.workspace.filelock import file_lock
from relevo.workspace.git.program import Git, GitError
from relevo.workspace.git.remote import Origin, Refused
from relevo.workspace.git.repository import Repository
from relevo.workspace.mirror import remove
from relevo.workspace.paths import real

IDLE_SECONDS = 86_400


class Clone:
    def __init__(self, home: Path, origin: Origin) -> None:
        self.origin = origin
        self.folder = real(home) / "mirrors" / _digest(origin.url)
        self.bare = self.folder / "git"
        self.git = _git_of(self.folder, origin.env)

    def checkout(self, commit: str, setup_command: str | None) -> Path:
        """Its parent holds the marks of how far it has been made."""
        name = re.sub(r"[^\w.-]", "-", re.split(r"[/:]", self.origin.url)[-1].removesuffix(".git")).strip(".-")
        return self.folder / "checkouts" / _digest(f"{commit} {setup_command}") / f"{name[:60] or 'repository'}"

    async def check_out(self, commit: str, setup_command: str | None) -> Path:
        """The remote is asked only if the mirror lacks the commit."""
        top = self.checkout(commit, setup_command)
        if not (made := top.with_name(".made")).exists():
            await self.bring(commit)
            async with file_lock(self.folder):
                if not made.exists():
                    await to_the_end(in_thread(self._add_checkout, top, commit))
                    made.touch()
        return top

    def note_use(self, run: str, top: Path) -> None:
        (self.folder / "runs" / run).touch()
        top.parent.touch()

    async def bring(self, commit: str) -> None:
        self.folder.parents[1].mkdir(parents=True, exist_ok=True, mode=0o700)
        (self.folder / "runs").mkdir(parents=True, exist_ok=True, mode=0o700)
        async with file_lock(self.folder):
            self.folder.touch()
            if not self.bare.exists():
                await to_the_end(in_thread(self._create, "sha256" if len(commit) == 64 else "sha1"))
            if not await in_thread(self._has, commit):
                await self.origin.fetch(self.bare)
            if not await in_thread(self._has, commit):  # no branch leads to it now
                try:
                    await self.origin.fetch(self.bare, commit)
                except Refused:
                    raise GitError(f"{self.origin.url} no longer has the commit {commit}. Push it back.") from None

    def packed(self, run: str) -> set[str]:
        """The heads of the run's packs that are here."""
        return set(self.git.text("for-each-ref", "--format=%(objectname)", f"refs/relevo/{run}/packs/").split())

    def note_packed(self, run: str, heads: Collection[str]) -> None:
        lines = "".join(f"update refs/relevo/{run}/packs/{head} {head}\n" for head in sorted(heads))
        self.git("update-ref", "--stdin", stdin=lines.encode())

    def pack(self, head: str, known: Collection[str]) -> bytes | None:
        """What the tree or commit holds beyond the `known` ones, if anything."""
        asked = head + "\n" + "".join(f"^{name}\n^{name}^{{tree}}\n" for name in known)
        objects = self.git("rev-list", "--objects", "--stdin", stdin=asked.encode())
        return self.git("pack-objects", "-q", "--stdout", stdin=objects) if objects else None

    def unpack(self, pack: bytes) -> None:
        self.git("unpack-objects", "-q", stdin=pack)

    def holds(self, commit: str, earlier: str) -> bool:
        return self.git.lookup("merge-base", "--is-ancestor", earlier, commit) is not None

    def _has(self, commit: str) -> bool:
        """With all that it needs, which a fetch that was killed may not have brought."""
        return self.git.lookup("rev-list", "--quiet", "--objects", commit, "--not", "--all") is not None

    def _create(self, hash_name: str) -> None:
        remove(draft := self.folder / "draft")
        self.git.using(GIT_DIR=draft)("init", "-q", "--bare", "--template=", f"--object-format={hash_name}")
        draft.rename(self.bare)

    def _add_checkout(self, top: Path, commit: str) -> None:
        remove(top.parent)
        self.git.using(GIT_LFS_SKIP_SMUDGE="1")("worktree", "add", "-q", "-f", "-f", "--detach", top, commit)


async def expire(home: Path, env: Mapping[str, str], seconds: float) -> list[str]:
    """Remove checkouts that were idle for a day, and mirrors and runs' refs after `seconds`. Returns those runs."""
    forgotten: list[str] = []
    seconds = max(seconds, IDLE_SECONDS)
    for folder in (real(home) / "mirrors").glob("*"):
        if any(_idle(folder, "checkouts/*", IDLE_SECONDS)) or any(_idle(folder, "runs/*", seconds)):
            with suppress(OSError, GitError):  # another process was first
                async with file_lock(folder):
                    forgotten += await to_the_end(in_thread(_expire, folder, env, seconds))
    return forgotten


def _expire(folder: Path, env: Mapping[str, str], seconds: float) -> list[str]:
    git = _git_of(folder, env)
    for place in _idle(folder, "checkouts/*", IDLE_SECONDS):
        (place / ".made").unlink(missing_ok=True)
        for top in place.glob("[!.]*"):
            remove(Repository(top, folder.parents[1], env, private=False).folder)
        remove(place)
    git("worktree", "prune")
    for run in (runs := list(_idle(folder, "runs/*", seconds))):
        git(
            "update-ref", "--stdin", stdin=git("for-each-ref", "--format=delete %(refname)", f"refs/relevo/{run.name}/")
        )
        run.unlink()
    if not any(folder.glob("runs/*")) and not any(folder.glob("checkouts/*")):
        remove(folder)
    return [run.name for run in runs]


def _idle(folder: Path, pattern: str, seconds: float) -> Iterator[Path]:
    for path in list(folder.glob(pattern)):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > seconds:
                yield path


def _git_of(folder: Path, env: Mapping[str, str]) -> Git:
    return Git.inside(folder, env).using(GIT_DIR=folder / "git")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
