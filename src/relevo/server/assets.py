"""The dashboard's modules as one script and its styles as one sheet: it opens faster than with a request for each."""

import posixpath
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from fastapi import APIRouter, Response

STATIC = Path(__file__).with_name("static")
SHEETS = ("theme", "page", "parts", "lists", "forms", "text", "charts")
_IMPORT = re.compile(r'^import (\{[\w\s,]+\}) from "(.+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|class|(?:async )?function) (\w+))", re.MULTILINE)

router = APIRouter(prefix="/static", include_in_schema=False)


@router.get("/all.css")
async def styles() -> Response:
    return Response(b"\n".join((STATIC / f"css/{name}.css").read_bytes() for name in SHEETS), media_type="text/css")


@router.get("/all.js")
async def script() -> Response:
    return Response(_joined(), media_type="text/javascript")


@cache
def _joined() -> str:
    paths = (path.relative_to(STATIC).as_posix() for path in sorted(STATIC.rglob("*.js")))
    sources = {name: (STATIC / name).read_text("utf-8") for name in paths if not name.startswith("vendor/")}
    needs = {name: [_beside(name, path) for _, path in _IMPORT.findall(text)] for name, text in sources.items()}
    return "\n".join(
        _enclosed(name, sources[name]) if name in sources else f'import * as {_variable(name)} from "./{name}";'
        for name in TopologicalSorter(needs).static_order()
    )


def _enclosed(name: str, source: str) -> str:
    """A module as a function that keeps its own names to itself, and returns its exports."""
    body = _IMPORT.sub(lambda found: f"const {found[1]} = {_variable(_beside(name, found[2]))};", source)
    exports = ", ".join(_EXPORT.findall(body))
    return f"const {_variable(name)} = (() => {{\n{_EXPORT.sub('', body)}return {{ {exports} }};\n}})();"


def _beside(module: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(module), path))


def _variable(module: str) -> str:
    return re.sub(r"\W", "_", module)
