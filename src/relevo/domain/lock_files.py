"""Lock files, and the command that installs what each one names."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple


class Installer(NamedTuple):
    for_people: str
    exactly: str | None  # changes no lock file; None where the build itself fetches what it lacks
    folder: str = ""  # what it installs into
    has_scripts: bool = False  # it runs packages' scripts, unless it is given --ignore-scripts


INSTALLERS = {
    "package-lock.json": Installer("npm install", "npm install --no-save --no-audit --no-fund", "node_modules", True),
    "pnpm-lock.yaml": Installer("pnpm install", "CI=true pnpm install --frozen-lockfile", "node_modules", True),
    "yarn.lock": Installer("yarn install", "yarn install --frozen-lockfile", "node_modules", True),
    "bun.lock": Installer("bun install", "bun install --frozen-lockfile", "node_modules", True),
    "uv.lock": Installer("uv sync", "uv sync --frozen --inexact --no-install-workspace", ".venv"),
    "poetry.lock": Installer("poetry install", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install", ".venv"),
    "composer.lock": Installer("composer install", "composer install --no-interaction", "vendor"),
    "Cargo.lock": Installer("cargo fetch", None),
    "go.sum": Installer("go mod download", None),
}


def installer_of(path: str) -> Installer | None:
    return INSTALLERS.get(path.rpartition("/")[2])


def installs_needed(changed: Iterable[str]) -> list[str]:
    """What a person must do in the checkout, now that these files have changed."""
    needed = []
    for path in sorted(set(changed)):
        if installer := installer_of(path):
            folder = PurePosixPath(path).parent
            place = "" if str(folder) == "." else f" in {folder}"
            needed.append(f"{path} changed, so the checkout needs `{installer.for_people}`{place}")
    return needed
