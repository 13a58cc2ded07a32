"""The branch of `--repo`. The ledger has its tip and the run's objects, and a merge is over once it is pushed."""

import asyncio
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.target import Branch, Landing, in_thread
from relevo.domain.changes import Change, Edit, Work, object_of
from relevo.domain.errors import UsageError
from relevo.domain.remotes import MOST_PATCH_BYTES, Remote
from relevo.ledger import changes, merges, outages, remotes
from relevo.workspace.git.clone import Clone
from relevo.workspace.git.program import GitError, terminated
from relevo.workspace.git.remote import Heads, Refused

PUSH_TRIES = 3  # a remote also refuses while another push holds the branch's lock
MOST_PACK_BYTES = 10 * MOST_PATCH_BYTES  # only what others push to the branch can come to this


def check_may_push(branch: str | None, default: str | None, allowed: bool) -> None:
    if branch == default and not allowed:
        raise UsageError(
            f"{branch} is the repository's default branch. Name another with --branch, or set"
            " push_default_branch = true where the work is done."
        )


@dataclass(frozen=True, kw_only=True)
class RemoteBranch(Branch):
    clone: Clone
    remote: Remote
    may_push_default: bool

    @property
    def queue(self) -> Path:
        return Path("merges", hashlib.sha256(f"{self.remote.url} {self.branch}".encode()).hexdigest())

    @property
    def place(self) -> str:
        return f"remote of {self.run}"

    async def keep(self, *objects: str) -> None:
        """In the ledger too, before any row names them."""
        await super().keep(*objects)
        await in_thread(self.clone.note_use, self.run, self.repo.top)
        known = {self.remote.base, *await in_thread(self.clone.packed, self.run)}
        for head in objects:
            if head in known or not (pack := await in_thread(self.clone.pack, head, known)):
                continue
            if len(pack) > MOST_PACK_BYTES:
                limit = f"{MOST_PACK_BYTES // 10**6} MB"
                raise GitError(f"The branch {self.branch} has grown by over {limit} at once. Start a new run on it.")
            await self.store.write(remotes.add_pack, self.run, head, pack)
            await in_thread(self.clone.note_packed, self.run, [head])
            known.add(head)

    async def gather(self) -> None:
        await in_thread(self.clone.note_use, self.run, self.repo.top)
        heads = await self.store.read(remotes.heads, self.run)
        if lacking := heads - await in_thread(self.clone.packed, self.run):
            for head in lacking:
                await in_thread(self.clone.unpack, await self.store.read(remotes.pack, self.run, head))
            await in_thread(self.clone.note_packed, self.run, lacking)  # only now is each of them whole

    async def within_limit(self, work: Work) -> Work:
        """Without its largest files, if the patch is too large."""
        edits = await in_thread(self.repo.edits, work.base, work.tree)
        sizes, left_out = await in_thread(self._sizes, edits), list[Edit]()
        total = sum(sizes.values())
        for edit in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if total > MOST_PATCH_BYTES:
                left_out.append(edit)
                total -= sizes[edit]
        if not left_out:
            return work
        tree = await in_thread(self.repo.tree, work.tree, {edit.path: edit.before for edit in left_out})
        patch = tuple(edit for edit in work.patch if edit not in left_out)
        return replace(work, tree=tree, patch=patch, too_large=(*work.too_large, *(edit.path for edit in left_out)))

    async def current(self, also: Collection[bytes] = ()) -> str:
        """As the ledger has it, so that agents work on while the remote is down."""
        tip = await self._tip()
        await in_thread(self.clone.git.attempt, "update-ref", f"refs/heads/{self.branch}", tip)  # for `git log`
        return await self.tree_at(tip)

    async def tree_at(self, commit: str) -> str:
        """Submodules stay closed, since nothing would push their commits."""
        return await in_thread(self.clone.git.text, "rev-parse", f"{commit}^{{tree}}")

    async def current_under_lock(self, also: Collection[bytes] = ()) -> str:
        await self.finish_merges()
        tip = await self._tip()
        if (head := (await self._look()).branches.get(self.branch, tip)) != tip:
            await self.clone.bring(head)
            await self.keep(head)
            await self.store.write(remotes.move_tip, self.run, tip, head)
        return await self.current()

    async def _tip(self) -> str:
        tip = await self.store.read(remotes.tip, self.run)
        await self.gather()
        return tip or self.remote.base

    async def _look(self) -> Heads:
        heads = await self.clone.origin.heads()
        await self.store.write(outages.end, self.remote.url)
        return heads

    async def _prepared(self, batch: list[Change], landings: Sequence[Landing]) -> list[Change]:
        await in_thread(self._check_no_lfs, [edit.path for change in batch for edit in change.edits if edit.after])
        if prepared := await super()._prepared(batch, landings):
            await self.keep(prepared[-1].commit)
        return prepared

    async def _write(self, batch: list[Change]) -> list[Change]:
        try:
            return await self._deliver(batch, is_wanted=True)
        except GitError:
            await self._forget(batch)
            raise

    async def _finish(self, batch: list[Change]) -> None:
        """Any machine can: the commits are in the ledger, and the remote says whether it has them."""
        queued = [await self.store.read(merges.place, self.run, change.task) for change in batch]
        await self._deliver(batch, is_wanted=all(queued))  # what was cancelled meanwhile is not pushed now

    async def _deliver(self, batch: list[Change], *, is_wanted: bool) -> list[Change]:
        await self.gather()
        parent = await in_thread(self.clone.git.text, "rev-parse", f"{batch[-1].commit}~{len(batch)}")
        if await self._push(batch[-1].commit, parent, is_wanted):
            await self.store.write(remotes.pushed, batch, parent)
            return batch
        await self._forget(batch)
        return []

    async def _forget(self, batch: list[Change]) -> None:
        await self.store.write(changes.end_all, [replace(change, edits=()) for change in batch])

    async def _push(self, commit: str, parent: str, is_wanted: bool) -> bool:
        """Whether the branch has the commit afterwards. One that has moved on does not take it."""
        refusals: list[Refused] = []
        while True:
            heads = await self._look()
            if (head := heads.branches.get(self.branch, parent)) != parent:
                await self.clone.bring(head)
                return await in_thread(self.clone.holds, head, commit)
            if not is_wanted:
                return False
            if len(refusals) == PUSH_TRIES:
                raise refusals[-1]
            try:
                check_may_push(self.branch, heads.default, self.may_push_default)
                await self.clone.origin.push(self.clone.bare, commit, self.branch)
                return True
            except UsageError as error:
                raise GitError(str(error)) from None
            except Refused as refusal:
                refusals.append(refusal)
                await asyncio.sleep(0.2 * len(refusals))

    def _sizes(self, edits: Sequence[Edit]) -> dict[Edit, int]:
        written = [edit for edit in edits if edit.after]
        asked = "".join(f"{object_of(edit.after or '')}\n" for edit in written).encode()
        found = self.repo.git("cat-file", "--batch-check=%(objectsize)", stdin=asked).splitlines() if written else []
        return {edit: int(size) for edit, size in zip(written, found, strict=True) if size.isdigit()}

    def _check_no_lfs(self, paths: Sequence[bytes]) -> None:
        """Only its pointer would be pushed."""
        found = self.repo.refs.records("check-attr", "-z", "--stdin", "filter", stdin=terminated(paths))
        for path, name in zip(found[::3], found[2::3], strict=True):
            if name == b"lfs":
                raise GitError(f"{self.repo.name(path)} is in Git LFS, which --repo does not push. Run on a checkout.")
