"""Aiming a worktree's copied installs at its own code, where it is not shown at the checkout's path."""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from relevo.workspace.paths import home, matches, real

if TYPE_CHECKING:
    from relevo.workspace.mirror import Survey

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
# The files in which installers and build systems are known to write the folder that they ran in.
NAMES_ITS_FOLDER = re.compile(
    r"""(?:^|/)(?:
        \.?bin/[^/]+ | [^/]+-packages/[^/]+(?:\.pth|\.egg-link) | [^/]+-packages/[^/]*editable[^/]*\.py
        | direct_url\.json | CMakeCache\.txt | CMakeFiles/.+\.(?:make|cmake|txt|d) | [^/]+\.(?:cmake|ninja|la)
        | Makefile | config\.status | libtool
    )$""",
    re.VERBOSE,
)
PNPM_RECORD = "node_modules/.modules.yaml"
_PNPM_STORE = re.compile(r'(?m)^\s*"?storeDir"?: "?(/.+)/(v\d+)"?,?$')
MOST_BYTES = 20_000_000
MOST_OTHERS = 10_000  # files that are read on the chance that they name the checkout
_PACKAGES = ("node_modules", "site-packages", "__pycache__")
_ELF = b"\x7fELF\2\1"  # 64 bits, little-endian
_IS_LOADED = 2
_LONG_AGO = 86_400  # to some build tools, 0 means that a file is missing


def may_name_folder(found: "Survey") -> tuple[list[str], list[str]]:
    """The links and files that are known to, and all others but those of packages and caches, nearest the top first."""
    known, others, skipped = list(found.links), list[str](), {".git/"}
    for folder in sorted(found.folders, key=lambda folder: folder.count("/")):
        outer, _, name = folder[:-1].rpartition("/")
        entries = found.folders[folder]
        if f"{outer}/" in skipped or name in _PACKAGES or "CACHEDIR.TAG" in entries:
            skipped.add(folder)
        for path in (folder + name for name, stamp in entries.items() if stamp >= 0):
            if NAMES_ITS_FOLDER.search(path):
                known.append(path)
            elif folder not in skipped:
                others.append(path)
    return known, others


def aim_files(top: Path, paths: Iterable[str], old: Path, new: Path) -> list[str]:
    """In those links and text files below `top`, replace the folder `old` with `new`. Returns the ones that changed.

    Their times stay. A compiled file that would use `old` cannot be edited, so it is made old enough to be built again.
    """
    either = b"|".join(map(re.escape, sorted(map(bytes, (old, new)), key=len, reverse=True)))  # one can hold the other
    pattern, changed = re.compile(rb"(?:%b)(?![\w.-])" % either), []
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            status = (file := top / path).lstat()
            if file.is_symlink():
                if (target := file.readlink()).is_relative_to(old) and real(file.parent) == file.parent:
                    file.unlink()
                    file.symlink_to(new / target.relative_to(old))
                    changed.append(path)
                continue
            data = _text_or_program(file) if file.is_file() and status.st_size < MOST_BYTES else b""
            if bytes(old) not in data or real(file) != file:
                continue
            if b"\0" not in data:
                file.write_bytes(pattern.sub(lambda _: bytes(new), data))
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
                changed.append(path)
            elif data.startswith(_ELF) and any(map(pattern.search, _loaded_sections(data))):
                os.utime(file, (_LONG_AGO, _LONG_AGO))
                changed.append(path)
    return changed


def _text_or_program(file: Path) -> bytes:
    with file.open("rb") as opened:
        start = opened.read(512)
        return start + opened.read() if b"\0" not in start or start.startswith(_ELF) else b""


def _loaded_sections(program: bytes) -> Iterator[bytes]:
    """Its code, data and library paths, but not what is for a debugger, which names the folder in every build."""
    with suppress(struct.error, OverflowError):
        table, size, count = struct.unpack_from("<Q10xHH", program, 40)
        for number in range(count):
            flags, start, length = struct.unpack_from("<8xQ8xQQ", program, table + number * size)
            if flags & _IS_LOADED:
                yield program[start : start + length]


def pnpm_variables(top: Path, caches: Path) -> dict[str, str]:
    """pnpm writes to its store whenever it installs, so a worktree has the sandbox's own."""
    if not any((top / name).exists() for name in ("pnpm-lock.yaml", "pnpm-workspace.yaml")):
        return {}
    # A hard link would let a later command change the store through node_modules.
    settings = {"store_dir": caches / "pnpm", "cache_dir": caches / "pnpm-cache", "package_import_method": "copy"}
    return {f"{prefix}_config_{name}": str(value) for name, value in settings.items() for prefix in ("pnpm", "npm")}


def pnpm_store(top: Path) -> Path | None:
    """The store that pnpm installed the project from."""
    found = _PNPM_STORE.search(_read(top / PNPM_RECORD))
    return real(Path(*found.groups())) if found and os.access(Path(*found.groups(), "files"), os.F_OK) else None


def aim_pnpm(top: Path, caches: Path) -> list[str]:
    """pnpm refuses to add to packages that came from another store. Returns the file that said so."""
    file = top / PNPM_RECORD
    if real(file) != file or not (found := _PNPM_STORE.search(_read(file))):
        return []
    aim_files(top, [PNPM_RECORD], Path(found[1]), caches / "pnpm")
    return [PNPM_RECORD]


class Aim:
    """The variables of a worktree's commands. Both paths are top folders of their repository."""

    def __init__(self, worktree: Path, checkout: Path) -> None:
        self.worktree, self.checkout = worktree, checkout

    def variables(self, env: Mapping[str, str], command: str, temp: Path) -> dict[str, str]:
        """Search paths that lead to the worktree's code, also from environments outside it."""
        editable = [path for site in self._site_folders(env, command) for path in self._editable_paths(site, temp)]
        names = "PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CARGO_TARGET_DIR"
        changed = {name: self._aim_all(env[name]) for name in names if env.get(name)}
        if editable:
            paths = [changed.get("PYTHONPATH"), *dict.fromkeys(map(str, editable))]
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return changed | {"pnpm_config_verify_deps_before_run": "false"}  # at another path it would install again

    def _aim(self, path: Path) -> Path:
        found = real(path)
        if found.is_relative_to(self.checkout) and not found.is_relative_to(self.worktree):
            return self.worktree / found.relative_to(self.checkout)
        return path

    def _aim_all(self, paths: str) -> str:
        aimed = (str(self._aim(Path(path))) if path.startswith("/") else path for path in paths.split(os.pathsep))
        return os.pathsep.join(aimed)

    def _site_folders(self, env: Mapping[str, str], command: str) -> list[Path]:
        named = re.findall(r"(/[^\s:'\"=;&|]+)/bin/", command)
        active = [env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT") if name in env]
        on_path = [Path(folder).parent for folder in env.get("PATH", "").split(os.pathsep)]
        usual = [found for pattern in ENVIRONMENTS for found in matches(home(env), pattern)]
        prefixes = dict.fromkeys(map(real, [self.worktree / ".venv", *named, *active, *on_path, *usual]))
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
                elif (path := self._aim(site / line.strip())) != site / line.strip() and line.startswith("/"):
                    yield path


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if os.access(path, os.R_OK) else ""
