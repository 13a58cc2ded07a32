"""No mask stays in a file. A tool call cannot show all that it will write, so this looks at what was written."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from relevo.changes.target import Target
from relevo.domain.errors import ToolError
from relevo.domain.text import line
from relevo.task.job import Job
from relevo.workspace import files, read_secrets
from relevo.workspace.ignored import is_rebuilt
from relevo.workspace.inventory import is_installed

LOGS = (b".log", b"nohup.out")  # Relevo's own output may be piped to one
STDOUT, STDERR = 1, 2


class MaskCheck:
    """Puts a secret back in a file that held it, and undoes any other change that brings in its mask."""

    def __init__(self, target: Target, job: Job | None, top: Path, tree: str) -> None:
        """`tree` has the files of `top` from before they were written. With no job, there is no agent left to tell."""
        self._repo, self._job, self._top, self._tree = target.repo, job, top, tree
        self._secrets = job.site.secrets if job else read_secrets(target.repo.env, target.repo.root)
        self._kept = target.repo.home / "changes/runs" / target.run / "masked"
        self._undone: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def mend(self, changed: Iterable[bytes], ignored: Iterable[bytes], before: Callable[[bytes], bytes | None]) -> bool:
        """Whether it wrote any. `before` gives None for a new file, and raises OSError if there is no telling."""
        own = [path for path in ignored if not is_installed(path) and not self._is_a_tools(Path(os.fsdecode(path)))]
        mended = False
        for path in {*changed, *own}:
            with suppress(OSError):  # it is gone, a link, binary or huge
                mended |= not path.endswith(LOGS) and self._mend(path, before)
        return mended

    def tell(self) -> None:
        if self._job and self._undone:
            self._job.note_undone("\n".join([*sorted(self._undone)[:20], f"What was written is kept in {self._kept}"]))

    def in_tree(self, path: bytes) -> bytes | None:
        version = self._repo.files(self._tree, [path]).get(path)
        return self._repo.contents([version])[version] if version else None

    def _is_a_tools(self, path: Path) -> bool:
        return ".git" in path.parts or is_rebuilt(self._top, path)

    def _mend(self, path: bytes, before: Callable[[bytes], bytes | None]) -> bool:
        file = self._top / os.fsdecode(path)
        now = files.load(file)
        if not self._secrets.has_mask(now.text) or _is_our_output(file):
            return False
        wanted = before(path)
        try:
            text = self._secrets.restore(now.text, files.Content.of(wanted or b"").text, self._mentions)
        except (ToolError, OSError) as why:
            (copy := self._kept / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            copy.unlink(missing_ok=True)
            shutil.copy(file, copy)
            self._undone.append(line(f"The change to {self._repo.name(path)} was undone: {why}", 1000))
        else:
            if text == now.text:
                return False
            wanted = now.encoded(text)
        if wanted is None:
            file.unlink()
        else:
            file.chmod(file.stat().st_mode | stat.S_IWUSR)
            files.replace(file, wanted)
        return True

    @cached_property
    def _mentions(self) -> Collection[str]:
        """The project's own lines that speak of a mask. They may be moved or copied."""
        found = self._repo.git.attempt("grep", "-hIF", "--no-color", "--no-line-number", "[secret:", self._tree).stdout
        return {each.strip().lstrip("\ufeff") for each in found.decode(errors="surrogateescape").split("\n")}


def _is_our_output(file: Path) -> bool:
    for stream in STDOUT, STDERR:
        with suppress(OSError):  # it is closed
            if os.path.samestat(os.fstat(stream), file.stat()):
                return True
    return False
