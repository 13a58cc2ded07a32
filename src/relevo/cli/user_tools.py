"""`--tools`: loading the user's own Python."""

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from relevo.api.extensions import extensions
from relevo.domain.errors import UsageError
from relevo.domain.text import line


def load_tools(names: Iterable[str] | None) -> dict[str, Any]:
    """Keyword arguments for `Relevo`, from modules given by name or as `.py` files."""
    return extensions(map(_load, names or ()))


def _load(name: str) -> ModuleType:
    file = Path(name).expanduser().resolve() if name.lower().endswith(".py") else None
    if file and not file.is_file():
        raise UsageError(f"--tools: there is no file {name}. Give a .py file, or a module's name.")
    sys.path.append(str(file.parent if file else Path.cwd()))  # last, so that no file there replaces a library
    try:
        return _run(file) if file else import_module(name)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise anything
        cause = line(f"{type(error).__name__}: {error}")
        raise UsageError(f"--tools: {name} cannot be loaded ({cause}). Check that Python can import it.") from None


def _run(file: Path) -> ModuleType:
    """Under a name of its own, since the file's may be taken."""
    module = sys.modules[str(file)] = ModuleType(str(file))
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
