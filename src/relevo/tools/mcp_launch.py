"""Starting a stdio MCP server in a worktree. It is in no sandbox, so its code must not be what an agent wrote there."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".jar", ".php")
_CODE_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_PYTHON = re.compile(r"python[\d.]*")
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|perl|php|java|(?:ba|z|da)?sh")
# These take what they run, or their settings, from the folder that they start in.
_PROJECT_RUNNERS = re.compile(
    r"npm|pnp[mx]|yarn|bunx?|deno|tsx|ts-node|uv|poetry|pipenv|pdm|hatch|cargo|go|make|just|bundle|dotnet|mvnw?|gradlew?|env"
)
# As `python -m`, but with the given folder in the working folder's place. PYTHONSAFEPATH would need Python 3.11.
_RUN_MODULE = (
    "import sys; sys.path[0] = sys.argv.pop(1); import runpy;"
    " runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


class Launch(NamedTuple):
    command: str
    args: list[str]
    env: dict[str, str]
    may_run_agents_code: bool = False


def in_worktree(given: Launch, checkout: Path, mapped: Callable[[str], str]) -> Launch:
    """With its code taken from the checkout, and every other path into the checkout `mapped` to the worktree."""
    command = str(checkout / given.command) if "/" in given.command else given.command
    scripts = {word: str(checkout / word) for word in given.args if _is_script(checkout, word)}
    args = [scripts.get(word) or mapped(word) for word in given.args]
    env = _variables(given.env, checkout, mapped)
    program = Path(command).name
    if program == "npx":
        return Launch(command, ["--prefix", str(checkout), *args], env)
    if _PYTHON.fullmatch(program) and (at := _module_flag(args)) is not None:
        return Launch(command, [*args[:at], "-c", _RUN_MODULE, str(checkout), *args[at + 1 :]], env)
    first = next((word for word in given.args if not word.startswith("-")), None)
    unsure = _PROJECT_RUNNERS.fullmatch(program) or (_INTERPRETERS.fullmatch(program) and first not in scripts)
    return Launch(command, args, env, bool(unsure))


def _is_script(checkout: Path, word: str) -> bool:
    return word.endswith(_SCRIPTS) and os.access(checkout / word, os.R_OK)


def _module_flag(args: Sequence[str]) -> int | None:
    """Where `-m` stands, if only Python's own flags come before it."""
    at = next((at for at, word in enumerate(args) if word == "-m" or not word.startswith("-")), None)
    return at if at is not None and args[at] == "-m" else None


def _variables(env: Mapping[str, str], checkout: Path, mapped: Callable[[str], str]) -> dict[str, str]:
    def in_checkout(folders: str) -> str:
        return os.pathsep.join(str(checkout / folder) for folder in folders.split(os.pathsep))

    return {name: in_checkout(value) if name in _CODE_PATHS else mapped(value) for name, value in env.items()}
