"""Finding a project's test command, and the tool that runs it."""

import json
import re
import shlex
import shutil
from itertools import chain
from pathlib import Path

from relevo.domain.errors import ToolError
from relevo.domain.text import line, uncoloured
from relevo.settings import Settings
from relevo.tools.commands import MAX_SECONDS, execute, project_python, refuse_masks, report
from relevo.tools.context import ToolContext
from relevo.tools.tool import tool
from relevo.workspace.files import load
from relevo.workspace.paths import real

_PYTHON_PROJECT = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "requirements.txt", "requirements-dev.txt")
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run", "bun.lockb": "bun run"}
_NAMING = (
    ("pytest -q", "pytest -q -rpfE --maxfail=0"),
    ("-m unittest discover", "-m unittest discover -v"),
    ("-m unittest", "-m unittest -v"),
    ("cargo test", "cargo test --no-fail-fast"),
    ("go test", "go test -v"),
)
# How pytest, unittest, Go, TAP, Jest, Vitest, Node and Cargo name a test that failed.
_FAILURE = r"(?m)^[ \t]*(?:(?:FAILED|ERROR:?|FAIL:?|--- FAIL:|not ok|●|✖) \S.*|test .* \.\.\. FAILED)$"
_FAILURES_SHOWN = 20


def test_command(root: Path, settings: Settings) -> str | None:
    """The command in the settings (an empty one means none), or else the one that the project's files suggest."""
    if settings.test_command is not None:
        return settings.test_command.strip() or None
    return next(filter(None, (detect(root) for detect in (_python, _node, _compiled, _make))), None)


def suite_command(root: Path, settings: Settings) -> str | None:
    """The test command as a check runs it. One that Relevo found itself is made to run every test, and to name it."""
    command = test_command(root, settings)
    if command is None or settings.test_command is not None:
        return command
    return next((command.replace(usual, more) for usual, more in _NAMING if usual in command), command)


@tool
async def run_tests(context: ToolContext, args: tuple[str, ...] = ()) -> str:
    """Run the project's tests; failures are listed first. `args` go to the test runner, such as a file or a filter."""
    workspace = context.require_workspace()
    folders = filter(None, (workspace.checkout, workspace.root))  # a worktree only borrows the checkout's .venv
    if (command := next(filter(None, (test_command(folder, context.settings) for folder in folders)), None)) is None:
        raise ToolError(
            "No test command was found. Run the tests with shell, or have test_command set in the settings."
        )
    if args:
        command += (" -- " if command == "npm test" else " ") + shlex.join(args)
    refuse_masks(command, context)
    finished = await execute(command, context, command, MAX_SECONDS)
    parts = [f"$ {command}", await report(finished, context)]
    output = workspace.secrets.mask(uncoloured(finished.output))
    if finished.exit_code != 0 and (failures := list(dict.fromkeys(re.findall(_FAILURE, output)))):
        parts[:0] = ["Failures:", *map(line, failures[:_FAILURES_SHOWN]), ""]
    return "\n".join(parts)


def _python(root: Path) -> str | None:
    nested = (
        file
        for folder in ("tests", "test")
        for name in ("test*.py", "*_test.py")
        for file in (root / folder).rglob(name)
    )
    sample = next(chain(nested, root.glob("test_*.py")), None)
    declared = (root / "pytest.ini").is_file() or any("pytest" in _text(root / name) for name in _PYTHON_PROJECT)
    if not (sample or declared):
        return None
    python = project_python(root)
    beside = Path(root / python if "/" in python else shutil.which(python) or python).with_name("pytest").exists()
    if python == "python3" and not beside and shutil.which("pytest"):
        return "pytest -q"
    if beside or declared or sample is None or "TestCase" not in _text(sample):
        return f"{python} -m pytest -q"
    # With no `-s`, unittest passes over a folder that is not a package, and calls that success.
    folder = root / sample.relative_to(root).parts[0]
    passed_over = folder.is_dir() and not (folder / "__init__.py").exists()
    return f"{python} -m unittest" + (f" discover -s {folder.name}" if passed_over else "")


def _node(root: Path) -> str | None:
    try:
        if "no test specified" in json.loads(_text(root / "package.json"))["scripts"]["test"]:
            return None
    except (ValueError, LookupError, TypeError):
        return None
    return next((manager for lock, manager in _NODE_MANAGERS.items() if (root / lock).exists()), "npm") + " test"


def _compiled(root: Path) -> str | None:
    if (root / "Cargo.toml").is_file():
        return "cargo test"
    return "go test ./..." if (root / "go.mod").is_file() else None


def _make(root: Path) -> str | None:
    rules = "\n".join(_text(root / name) for name in ("GNUmakefile", "makefile", "Makefile"))
    targets = ("test", "check") if (root / "config.status").is_file() else ("test",)  # elsewhere `check` may only lint
    return next((f"make {name}" for name in targets if re.search(rf"(?m)^{name}\s*:(?!=)", rules)), None)


def _text(file: Path) -> str:
    try:
        return load(real(file)).text
    except OSError:
        return ""
