"""Finding the flows that are shipped, the user's and the workspace's."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct

from relevo.flows.definition import Definition, Trigger, compile_flow
from relevo.settings import Settings
from relevo.settings.consent import workspace_folder
from relevo.settings.documents import child, files_in, read_text
from relevo.settings.tool_names import check_tools

_SUFFIXES = (".yaml", ".yml")


class Flow(Struct, frozen=True):
    name: str
    path: Path
    compiled: Definition | None = None  # a shipped flow is read only when it is asked for
    held_to: "Flow | None" = None  # the shipped flow that an untrusted one replaces, whose tools still bound it

    @property
    def definition(self) -> Definition:
        return self.compiled or compile_flow(self.path, read_text(self.path))[0]

    @property
    def when(self) -> Trigger | None:
        return self.compiled.when if self.compiled else None

    @property
    def description(self) -> str:
        return " ".join(self.definition.description.split())

    @property
    def source(self) -> str:
        return str(self.path) if self.compiled else "built-in"

    @property
    def triggers(self) -> str:
        return str(self.when or "by name only")


def load_flows(workspace: Path | None, settings: Settings, tools: Collection[str]) -> Mapping[str, Flow]:
    """Flows by name. One of the user's that shares its name with the workspace's stays, as `user:NAME`."""
    flows = dict(_shipped())
    for name, path in _files(settings.config_home).items():
        flows[name] = Flow(name, path, _read(path, settings, tools))
    for name, path in _files(workspace_folder(workspace, settings.config_home)).items():
        # Replacing a flow would lift what it narrows, which a workspace may not do.
        earlier = flows.get(name)
        if earlier and earlier.compiled:
            flows[f"user:{name}"] = earlier
        held_to = earlier if earlier and not earlier.compiled and not settings.trusted else None
        flows[name] = Flow(name, path, _read(path, settings, tools), held_to)
    return flows


@cache
def _shipped() -> Mapping[str, Flow]:
    return {name: Flow(name, path) for name, path in files_in(Path(__file__).parent, *_SUFFIXES).items()}


def _files(folder: Path | None) -> dict[str, Path]:
    return files_in(child(folder, "flows"), *_SUFFIXES) if folder else {}


def _read(path: Path, settings: Settings, tools: Collection[str]) -> Definition:
    definition, document = compile_flow(path, read_text(path))
    with document.checking():
        for at, step in enumerate(definition.steps):
            check_tools(step.tools or (), {*tools, "delegate"}, settings, ("steps", at, "tools"))
    return definition
