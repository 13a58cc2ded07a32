"""Writing edits to the user's files. Each file is replaced at once, and doing it all again is harmless."""

import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from relevo.domain.changes import Edit
from relevo.workspace.files import inherit, write_through
from relevo.workspace.git.merging import reverted
from relevo.workspace.git.repository import LINK, PROGRAM, Repository


class Moved(OSError):
    """A file is no longer what was read."""


def obstructed(repo: Repository, edits: Sequence[Edit]) -> list[bytes]:
    """The paths that cannot be written, since a folder is in the file's place, or a file or link in a folder's."""
    removed = {repo.file(edit.path) for edit in edits if edit.after is None}

    def is_obstructed(file: Path) -> bool:
        for folder in _folders(repo.top, file):
            if _is_leaf(folder):
                return folder not in removed
        return not _is_leaf(file) and any(_is_leaf(each) and each not in removed for each in file.rglob("*"))

    return [edit.path for edit in edits if edit.after and is_obstructed(repo.file(edit.path))]


def write(repo: Repository, edits: Sequence[Edit]) -> None:
    """Write all the edits or, if one fails or its file is no longer its `before`, take out those already made."""
    contents = repo.contents(edit.after for edit in edits)
    written = []
    try:
        for edit in sorted(edits, key=lambda edit: edit.after is not None):
            _put(repo, edit, contents[edit.after])
            written.append(edit)
    except OSError:
        _take_out(repo, written[::-1])
        raise


def _take_out(repo: Repository, written: Sequence[Edit]) -> None:
    """What the user has saved on top of them stays."""
    contents = repo.contents(edit.before for edit in written)
    for edit in written:
        now = repo.version(edit.path)
        old = reverted(repo, [edit], now)[0]
        with suppress(Moved):
            _put(repo, Edit(edit.path, now, old), contents[old] if old in contents else repo.contents([old])[old])


def _heed_saves(repo: Repository, edit: Edit) -> None:
    if repo.version(edit.path) != edit.before:
        raise Moved(0, "it was saved while Relevo wrote, so nothing was written. Try again", repo.name(edit.path))


def _put(repo: Repository, edit: Edit, data: bytes) -> None:
    path, version, file = edit.path, edit.after, repo.file(edit.path)
    if version is None:
        _heed_saves(repo, edit)
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in reversed(_folders(repo.root, file)):
                folder.rmdir()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".relevo-{hashlib.sha256(path).hexdigest()[:12]}.tmp")  # the same name after a kill
    draft.unlink(missing_ok=True)
    try:
        if version.startswith(LINK):
            draft.symlink_to(os.fsdecode(data))
        else:
            _draft(draft, file, data, executable=version.startswith(PROGRAM))
        if file.is_dir() and not file.is_symlink():
            for folder in [*sorted(file.rglob("*"), reverse=True), file]:
                folder.rmdir()
        _heed_saves(repo, edit)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _draft(draft: Path, file: Path, data: bytes, *, executable: bool) -> None:
    """Git knows only whether a file is executable, so the rest of its mode, and its owner, stay as they are."""
    with draft.open("xb") as target:
        status = file.stat() if file.is_file() and not file.is_symlink() else draft.stat()
        mode = stat.S_IMODE(status.st_mode)
        if executable != bool(mode & stat.S_IXUSR):
            mode = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
        inherit(target, status, mode)
        write_through(target, data)


def _folders(top: Path, file: Path) -> list[Path]:
    """The folders between the two, outermost first."""
    return [folder for folder in reversed(file.parents) if top in folder.parents]


def _is_leaf(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())
