"""Lending a worktree the checkout's ignored dependencies, in such a way that they run the worktree's code."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from relevo.workspace.ignored import NODE_CACHES, kept_ignored
from relevo.workspace.paths import home, matches, real, repository
from relevo.workspace.toolchains import link

# Where tools keep Python environments that are not on PATH, under the home folder.
ENVIRONMENTS = (
    ".local",
    ".virtualenvs/*",
    ".local/share/virtualenvs/*",
    ".local/share/hatch/env/virtual/*/*/*",
    ".cache/pypoetry/virtualenvs/*",
    "Library/Caches/pypoetry/virtualenvs/*",
    ".pyenv/versions/*",
)


class Loan:
    """What one worktree borrows. Both paths are top folders of their repository."""

    def __init__(self, root: Path, checkout: Path, env: Mapping[str, str]) -> None:
        self.worktree, self.checkout = repository(root), repository(checkout)
        self.lent = {self.checkout / path for path in kept_ignored(self.checkout, env) if path.name != ".relevo"}
        self.in_place = [path for path in self.lent if not path.is_symlink()]
        self._lock, self._commands = Lock(), 0

    def _twin(self, path: Path) -> Path:
        return self.worktree / path.relative_to(self.checkout)

    def covers(self, path: Path) -> bool:
        """Whether `path` in the worktree stands for something lent."""
        return any(real(path).is_relative_to(self._twin(lent)) for lent in self.lent)

    def aim(self, path: Path) -> Path:
        """`path`, or its counterpart in the worktree if it is the checkout's own code."""
        found = real(path)
        is_code = found.is_relative_to(self.checkout) and self.lent.isdisjoint((found, *found.parents))
        return self._twin(found) if is_code and not found.is_relative_to(self.worktree) else path

    @contextmanager
    def linked(self) -> Iterator[None]:
        """Links to single files last only while commands run: an edit to .gitignore would expose them to git."""
        files = {path for path in self.lent if not (os.access(path, os.F_OK) and path.is_dir())}
        with self._lock:
            self._commands += 1
            for path in self.lent:
                if path in files:
                    link(self._twin(path), self.aim(real(path)))
                else:
                    self._link_folder(path)
        try:
            yield
        finally:
            with self._lock:
                self._commands -= 1
                for path in () if self._commands else files:
                    if (twin := self._twin(path)).is_symlink() and twin.readlink() == self.aim(real(path)):
                        twin.unlink()

    def _link_folder(self, folder: Path) -> None:
        """A real folder that ignores itself and holds links: a pattern such as `.venv/` does not match a link."""
        twin = self._twin(folder)
        if real(twin) != twin or twin.exists() or not os.access(folder, os.R_OK):
            return
        twin.mkdir(parents=True)
        (twin / ".gitignore").write_text("*\n")
        entries = [entry for entry in folder.iterdir() if entry.name not in NODE_CACHES]
        for entry in entries:
            if folder.name == "node_modules" and entry.name.startswith(("@", ".bin")) and entry.is_dir():
                entries += entry.iterdir()  # workspace packages and their programs are linked from here
            else:
                link(self._twin(entry), self.aim(real(entry)))

    def redirects(self, folder: Path | None = None) -> Iterator[tuple[Path, Path]]:
        """Links that make the checkout's own path show the worktree, around what is lent."""
        folder = folder or self.checkout
        mounted = {*self.in_place, self.checkout / ".git"}
        holders = {parent for path in (*mounted, self.worktree) for parent in path.parents}
        for entry in self._twin(folder).iterdir():
            if (path := folder / entry.name) in holders:
                yield from self.redirects(path) if entry.is_dir() else ()
            elif path not in mounted:
                yield path, entry

    def variables(self, env: Mapping[str, str], command: str, temp: Path) -> dict[str, str]:
        """Search paths that put the worktree's code before the checkout's."""
        editable = [path for site in self._site_folders(env, command) for path in self._editable_paths(site, temp)]
        changed = {name: self._aim_all(env[name]) for name in ("PATH", "PYTHONPATH", "NODE_PATH") if env.get(name)}
        if editable:
            paths = [changed.get("PYTHONPATH"), *dict.fromkeys(map(str, editable))]
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if any(path.name == ".venv" for path in self.lent):
            changed["UV_NO_SYNC"] = "1"  # uv would install the worktree into the user's environment
        return changed

    def _aim_all(self, paths: str) -> str:
        aimed = (str(self.aim(Path(path))) if path.startswith("/") else path for path in paths.split(os.pathsep))
        return os.pathsep.join(aimed)

    def _site_folders(self, env: Mapping[str, str], command: str) -> list[Path]:
        named = re.findall(r"(/[^\s:'\"=;&|]+)/bin/", command)
        active = [env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT") if name in env]
        on_path = [Path(folder).parent for folder in env.get("PATH", "").split(os.pathsep)]
        usual = [found for pattern in ENVIRONMENTS for found in matches(home(env), pattern)]
        prefixes = dict.fromkeys(map(real, [*self.lent, *named, *active, *on_path, *usual]))
        return [site for prefix in prefixes for site in matches(prefix, "lib/python*/*-packages")]

    def _editable_paths(self, site: Path, temp: Path) -> Iterator[Path]:
        """An editable install is a .pth file that either names a folder or imports a module that does."""
        for file in matches(site, "*.pth"):
            for line in _read(file).splitlines():
                if imported := re.match(r"import\s+(\w+)", line):
                    finder = _read(site / f"{imported[1]}.py")
                    aimed = re.sub(r"(?<=['\"])/[^'\"\n]+(?=['\"])", lambda path: self._aim_all(path[0]), finder)
                    if aimed != finder:
                        (temp / "editable").mkdir(exist_ok=True)
                        (temp / "editable" / f"{imported[1]}.py").write_bytes(os.fsencode(aimed))
                        yield temp / "editable"
                elif (path := self.aim(site / line.strip())) != site / line.strip():
                    yield path


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if os.access(path, os.R_OK) else ""
