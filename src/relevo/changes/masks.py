"""No mask stays in a file. A tool call cannot show all that it will write, so this looks at what was written."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from relevo.changes.folders import kept_in
from relevo.changes.target import Target
from relevo.domain.errors import LeaseLost, ToolError
from relevo.domain.results import Caveat
from relevo.domain.text import line
from relevo.task.job import Job
from relevo.workspace import files, read_secrets
from relevo.workspace.ignored import is_rebuilt
from relevo.workspace.inventory import is_installed
from relevo.workspace.paths import real

LOGS = (b".log", b"nohup.out")  # Relevo's own output may be piped to one
STDOUT, STDERR = 1, 2
MOST_NAMED, MOST_MOVED = 20, 200  # files
ADVICE = "Such a file does not hold the secret. Have the code read the environment variable instead."

Earlier = Callable[[bytes], bytes | None]  # None for a new file. It raises OSError if there is no telling


class MaskCheck:
    """Puts a secret back in a file that held it, and undoes any other line that brings in its mask."""

    def __init__(
        self, target: Target, job: Job | None, task: str, top: Path, tree: str, *, may_undo: bool = True
    ) -> None:
        """`tree` has the files of `top` from before they were written. With no job, the task's next claim is told."""
        self._repo, self._job, self._top, self._tree, self._may_undo = target.repo, job, top, tree, may_undo
        self._secrets = job.site.secrets if job else read_secrets(target.repo.env, target.repo.root)
        kept = kept_in(target.repo.home, target.run)
        self._copies, self._untold = kept / "masked", kept / f"untold-{files.digest(task.encode())}"
        self._left: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def mend(self, changed: Iterable[bytes], ignored: Iterable[bytes], before: Earlier) -> bool:
        """Whether it wrote any. The paths include those that were deleted."""
        own = (path for path in ignored if not is_installed(path) and not self._is_a_tools(Path(os.fsdecode(path))))
        self._paths, self._before, mended = sorted({*changed, *own}), before, False
        for path in self._paths:
            with suppress(OSError):  # it is a link, binary or huge
                mended |= not path.endswith(LOGS) and self._mend(path)
        return mended

    def caveats(self) -> list[Caveat]:
        """For the user, who may have written those lines."""
        left = f"a secret's mask was left in {line(', '.join(self._left), 500)}, since you may have put it there"
        return [Caveat("masked", text) for text in (*self._undone(), *[left] * bool(self._left))]

    async def tell(self) -> None:
        if self._job and (undone := self._undone()):
            self._job.note_undone("\n".join([*undone, ADVICE]))
            with suppress(LeaseLost):
                await self._job.journal.flush()
                self._untold.unlink(missing_ok=True)

    def in_tree(self, path: bytes) -> bytes | None:
        version = self._repo.files(self._tree, [path]).get(path)
        return self._repo.contents([version])[version] if version else None

    def _undone(self) -> list[str]:
        with suppress(FileNotFoundError):
            return list(dict.fromkeys(self._untold.read_text("utf-8").splitlines()))[-MOST_NAMED:]
        return []

    def _is_a_tools(self, path: Path) -> bool:
        return ".git" in path.parts or is_rebuilt(self._top, path)

    def _mend(self, path: bytes) -> bool:
        file = self._top / os.fsdecode(path)
        now = files.load(file)
        if not self._secrets.has_mask(now.text) or real(file) != file or _is_our_output(file):
            return False
        earlier, stray = self._before(path), set[int]()
        old, lines = _text(earlier), now.text.split("\n")
        restored = self._secrets.restorer(old, partial(self._is_quoted, is_new=earlier is None))
        for place, each in enumerate(lines):
            try:
                lines[place] = restored(each)
            except ToolError:
                stray.add(place)
        if not stray and "\n".join(lines) == now.text:
            return False
        if self._is_committed(path, now) or (stray and not self._may_undo):
            self._left.append(self._repo.name(path))
            return False
        text = "\n".join(_without(stray, lines, old.split("\n")) if stray else lines)
        if stray:
            self._keep(path, file, min(stray) + 1)
        if files.load(file).digest != now.digest:  # saved again meanwhile
            return self._mend(path)
        if (wanted := earlier if stray and text == old else now.encoded(text)) is None:
            file.unlink()
        else:
            file.chmod(file.stat().st_mode | stat.S_IWUSR)
            files.replace(file, wanted)
        return True

    def _is_committed(self, path: bytes, now: files.Content) -> bool:
        """As after a `git pull` or `git switch` of the user's."""
        if self._top != self._repo.top:
            return False
        found = self._repo.refs.attempt("cat-file", "blob", f"HEAD:{os.fsdecode(path)}").stdout
        return _text(found).splitlines() == now.text.splitlines()

    def _keep(self, path: bytes, file: Path, first: int) -> None:
        """The word is written before the file is, so that no kill can keep it from the agent."""
        self._copies.mkdir(parents=True, exist_ok=True, mode=0o700)
        copy = shutil.copy(file, self._copies / f"{os.urandom(4).hex()}-{file.name[-50:]}")
        said = f"The write of a secret's mask to {self._repo.name(path)} was undone, first at line {first}."
        with self._untold.open("a", encoding="utf-8", errors="backslashreplace") as untold:
            print(line(f"{said} Its other changes stay, and it was copied to {copy}", 1000), file=untold)

    def _is_quoted(self, mask: str, text: str, *, is_new: bool) -> bool:
        """Whether the line is copied from the project, or its file may be one that spelled the mask out, renamed."""
        return text in self._mentions or (is_new and any(mask in each for each in self._deleted))

    @cached_property
    def _mentions(self) -> Collection[str]:
        found = self._repo.git.attempt("grep", "-hIF", "--no-color", "--no-line-number", "[secret:", self._tree).stdout
        return {each.strip().lstrip("\ufeff") for each in found.decode(errors="surrogateescape").split("\n")}

    @cached_property
    def _deleted(self) -> list[str]:
        """The texts of the deleted files that had a mask and no secret."""
        texts, gone = [], (path for path in self._paths if not os.path.lexists(self._top / os.fsdecode(path)))
        for path in islice(gone, MOST_MOVED):
            with suppress(OSError):
                if self._secrets.has_mask(text := _text(self._before(path))) and self._secrets.mask(text) == text:
                    texts.append(text)
        return texts


def _without(stray: Collection[int], lines: list[str], old: list[str]) -> Iterator[str]:
    """The lines, with each stray one left out, or back as it was."""
    from difflib import SequenceMatcher

    for _, old_start, old_end, start, end in SequenceMatcher(None, old, lines).get_opcodes():
        replaced, places = old[old_start:old_end], range(start, end)
        if places and all(place in stray for place in places):
            yield from replaced
        else:
            for offset, place in enumerate(places):
                yield from replaced[offset : offset + 1] if place in stray else [lines[place]]


def _text(data: bytes | None) -> str:
    with suppress(OSError):  # it is binary
        return files.Content.of(data or b"").text
    return ""


def _is_our_output(file: Path) -> bool:
    for stream in STDOUT, STDERR:
        with suppress(OSError):  # it is closed
            if os.path.samestat(os.fstat(stream), file.stat()):
                return True
    return False
