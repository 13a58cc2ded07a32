"""What git ignores in a folder: the user's own files and dependencies, apart from what a build makes again."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import translate
from itertools import islice
from pathlib import Path

from relevo.workspace.git.program import Git, GitError

MOST_FOLDERS = 1000  # that are searched for inner repositories, nearest the top first
NODE_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")
_REBUILT_NAMES = """
    build _build cmake-build-* dist out target obj tmp logs coverage htmlcov test-results playwright-report
    __pycache__ .*cache .hypothesis .tox .nox .coverage .coverage.* coverage.xml junit*.xml *.egg-info .eggs .gradle
    .next .nuxt .svelte-kit .astro .angular .turbo .output .nyc_output .vite .vite-temp .tmp .build .DS_Store
    *.pyc *.o *.gcda *.gcno *.obj *.a *.class *.log *.tsbuildinfo
    autom4te.cache .deps .libs .dirstamp stamp-h[0-9] *.lo *.la *.trs *.pc
"""
_REBUILT = re.compile("|".join(map(translate, _REBUILT_NAMES.split())))
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # how a program starts on Linux and on macOS
_AUTOTOOLS = re.compile(
    rb"(?i)generated (?:automatically |from \S+ )?by (?:GNU )?"
    rb"(?:libtool|aclocal|autoconf|autoheader|automake|configure\.|config\.status)"
)
_EXTENSION = re.compile(r"\.(?:cpython-.*|abi3\.so|node)$")  # installed, not built here


def is_rebuilt(folder: Path, path: Path) -> bool:
    # bin and lib are output only when ignored whole: in many projects they hold source.
    return path.name in ("bin", "lib") or any(map(_REBUILT.match, path.parts)) or _is_generated(folder / path)


def _is_generated(file: Path) -> bool:
    """Whether a compiler or the Autotools made it, as `make` does beside the source."""
    if not (os.access(file, os.R_OK) and file.is_file()) or file.is_symlink() or _EXTENSION.search(file.name):
        return False
    with file.open("rb") as source:
        start = source.read(300)
    return file.suffix == ".d" or start.startswith(_COMPILED) or bool(_AUTOTOOLS.search(start))


def users_own(folder: Path, env: Mapping[str, str]) -> list[Path]:
    """From `folder`: each inner repository's .git, and the outermost ignored paths, build and cache output aside."""
    try:
        listing = Git(folder, env)("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    except GitError:  # no repository says what is ignored
        usual = (".env", ".env.local", ".venv", "node_modules")
        kept = [Path(name) for name in usual if os.access(folder / name, os.F_OK)]
        return [*_inner_gits(folder, kept), *kept]
    listed = {Path(name) for name in os.fsdecode(listing).split("\0") if name not in ("", "./")}
    # Git also lists a folder that merely holds nothing else. That one is not ignored, unless it ignores itself.
    holders = {parent for path in listed for parent in path.parents}
    whole = {path for path in listed if path not in holders or path / ".gitignore" in listed}
    kept = sorted(path for path in whole if whole.isdisjoint(path.parents) and not is_rebuilt(folder, path))
    return [*_inner_gits(folder, whole), *kept]


def _inner_gits(folder: Path, ignored: Collection[Path]) -> Iterator[Path]:
    """Not those that a build or an install has cloned. A submodule's history is in the outer .git."""
    found, skipped = [""], set(map(str, ignored))
    for inner in islice(found, MOST_FOLDERS):
        with suppress(OSError), os.scandir(f"{folder}/{inner}") as entries:
            for name in (entry.name for entry in entries if entry.is_dir(follow_symlinks=False)):
                if name == ".git":
                    yield from [Path(inner, name)] if inner else []
                elif not (inner + name in skipped or name == "node_modules" or _REBUILT.match(name)):
                    found.append(f"{inner}{name}/")
