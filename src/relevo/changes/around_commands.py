"""What a command changed in place, told from the files before it and after it."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path

from msgspec.structs import replace

from relevo.changes import deleted_refs, modes, staged
from relevo.changes.masks import MaskCheck
from relevo.changes.spares import Before, Spares
from relevo.domain.changes import Change, Edit, Swap
from relevo.domain.results import Caveat
from relevo.domain.text import line
from relevo.workspace import Workspace
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import MOST_FILE_BYTES, folders_of
from relevo.workspace.git.survey import Survey, survey
from relevo.workspace.inventory import Files, Inventory, is_same, made_by_tools
from relevo.workspace.paths import real
from relevo.workspace.sandbox.protected_paths import finish_abandoned

MOST_INVENTORIES = 8
_inventories: dict[tuple[Path, str], Inventory] = {}  # by workspace and run


def before(repo: Repository, workspace: Workspace, change: Change, in_use: Collection[str]) -> Change:
    """The change with the files as they are now, each of which can be brought back from here on."""
    change = after_kill(repo, change)
    found, key = survey(repo), (repo.root, change.run)
    if key not in _inventories:
        for oldest in list(_inventories)[: 1 - MOST_INVENTORIES]:
            _inventories.pop(oldest, None)
        _inventories[key] = _new_inventory(repo, workspace.private_paths)
    own, files = frozenset(map(repo.path, workspace.protected_paths)), _files(repo, change.run, found)
    held = Before(files, found.large, own, found.modes, deleted_refs.listed(repo), staged.listed(repo))
    inventory = (spares := Spares(repo, change.run)).hold(held, in_use)
    workspace.overwrites.prepare = partial(spares.copy_if_linked, made_by_tools(files))
    workspace.overwrites.reaches_unprotected = spares.has_open_links
    return replace(change, tree=found.tree, unseen=found.ignored, inventory=inventory)


def after(repo: Repository, change: Change, meanwhile: Collection[Change], masks: MaskCheck | None = None) -> Change:
    """The change with what differs since it began, less what overlapping calls have recorded as theirs."""
    spares, found = Spares(repo, change.run), survey(repo)
    held, files = spares.before(change.inventory), _files(repo, change.run, found)
    edits = tuple(_edits(repo, change, held, found, meanwhile))
    if masks and spares.has(change.inventory):
        earliest = {edit.path: edit.before for edit in edits}
        ignored = (path for path, _ in files.items() ^ held.files.items()) if files != held.files else ()

        def held_before(path: bytes) -> bytes | None:
            if path in earliest:
                return repo.contents([version])[version] if (version := earliest[path]) else None
            return spares.read(path, held.files[path]) if path in held.files else masks.in_tree(path)

        if masks.mend(earliest, ignored, held_before):
            return after(repo, change, meanwhile)

    swaps = list(spares.swaps(held, files))
    if change.inventory:
        deleted, unseen = {edit.path for edit in edits if edit.after is None}, _Unseen(repo, change, held)
        new = [path for path in found.large & files.keys() if path not in unseen]
        earlier = repo.files(change.tree, new) if new else {}
        swaps += (Swap(path, None, files[path]) for path in sorted(new) if path in deleted or path not in earlier)
    edited = {edit.path for other in meanwhile for edit in other.edits}
    swapped = {swap.path: swap.after for other in meanwhile for swap in other.swaps}
    ours = (
        replace(swap, before=swapped.get(swap.path, swap.before))
        for swap in swaps
        if not (swap.path in edited and swap.after) and not is_same(swapped.get(swap.path, swap.before), swap.after)
    )
    change = replace(change, tree=found.tree, edits=edits, swaps=tuple(ours), modes=modes.among(held.modes, edits))
    if not spares.has(change.inventory):
        return change
    others = {chmod.path for other in meanwhile for chmod in other.chmods} | edited
    chmods = [*modes.changed(repo, held.modes, found, edits), *modes.changed_among(held.files, files)]
    own = {chmod.path: chmod for chmod in chmods if chmod.path not in others}
    gone = deleted_refs.missing(repo, held.refs)
    theirs = {edit.path: edit.after for other in meanwhile for edit in other.staged}
    restaged = (replace(edit, before=theirs.get(edit.path, edit.before)) for edit in staged.changed(repo, held.staged))
    return replace(
        change,
        chmods=tuple(own.values()),
        deleted_refs=gone,
        staged=tuple(edit for edit in restaged if edit.before != edit.after),
        caveats=(*change.caveats, *deleted_refs.caveats(gone), *_overwritten(repo, held, change.swaps)),
    )


def after_kill(repo: Repository, change: Change) -> Change:
    """Put back the protected files that a command changed, if its worker did not live to. The change then says so."""
    caveats = (Caveat("protected", line(note, 2000)) for note in finish_abandoned(repo.home / "cache", repo.root))
    return replace(change, caveats=(*change.caveats, *caveats))


def let_go(repo: Repository, run: str) -> None:
    _inventories.pop((repo.root, run), None)
    Spares(repo, run).let_go()


class _Unseen:
    """What existed before a command, but was not in its tree."""

    def __init__(self, repo: Repository, change: Change, held: Before) -> None:
        self._repo, self._files, self._outermost = repo, held.files, set(map(repo.file, change.unseen))

    def __contains__(self, path: bytes) -> bool:
        file = self._repo.file(path)
        places = (file, *(folder for folder in file.parents if self._repo.root in folder.parents))
        return path in self._files or not self._outermost.isdisjoint(places)


def _edits(
    repo: Repository, change: Change, held: Before, found: Survey, meanwhile: Collection[Change]
) -> Iterator[Edit]:
    recorded = {edit.path: edit.after for other in meanwhile for edit in other.edits}
    unseen = _Unseen(repo, change, held)
    for edit in repo.edits(change.tree, found.tree):
        file, old = repo.file(edit.path), recorded.get(edit.path, edit.before)
        if old == edit.after or not file.is_relative_to(repo.root):
            continue
        # A file that comes into sight or goes out of it, as when .gitignore changes, is neither made nor deleted.
        if old is None and edit.path in unseen:
            continue
        if edit.after is not None or not file.is_file() or real(file) != file:
            yield Edit(edit.path, old, edit.after)
        elif edit.path in found.large:  # it has grown, and past what git can hold it goes on as a swap
            new = repo.version(edit.path) if file.stat().st_size <= MOST_FILE_BYTES else None
            if new != old:
                yield Edit(edit.path, old, new)


def _overwritten(repo: Repository, held: Before, swaps: Collection[Swap]) -> Iterator[Caveat]:
    """The user's own ignored files, which `diff` does not show. Those with no copy are named elsewhere."""
    paths = [swap.path for swap in swaps if swap.before and swap.after and not swap.lost]
    own = [path for path in paths if not held.own.isdisjoint((path, *folders_of(path)))]
    if own and (names := line(", ".join(map(repo.name, filterfalse(made_by_tools(held.files), own))), 500)):
        yield Caveat("protected", f"written over while a command ran: {names}. `relevo undo --all` brings that back")


def _files(repo: Repository, run: str, found: Survey) -> Files:
    inventory = _inventories.get((repo.root, run)) or _new_inventory(repo, ())
    inside = b"" if repo.root == repo.top else repo.path(repo.root) + b"/"
    paths = (*(path.rstrip(b"/") for path in found.ignored), *sorted(found.large), *found.nested)
    return inventory.take(path for path in paths if path.startswith(inside))


def _new_inventory(repo: Repository, private: Collection[Path]) -> Inventory:
    skipped = {repo.path(path) for path in (repo.home, *private) if path.is_relative_to(repo.top)}
    return Inventory(bytes(repo.top), skipped)
