"""The sources of settings. Each gives only the keys that it sets, checked and typed."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from relevo.domain.errors import UsageError
from relevo.domain.options import OPTIONS, Options, flag
from relevo.domain.spending import NamedBudget
from relevo.settings.documents import entries_of, error_at, files_in, printable, read_text, toml_document
from relevo.settings.shapes import Fault, UnknownKey, fields_of
from relevo.settings.values import Config, Memory

Layer = dict[str, Any]

TABLES = ("models", "budgets", "rate_limits", "sql", "mcp")
_KEYS = (*Options.__struct_fields__, *Config.__struct_fields__)
_NAMES = {name for name, option in OPTIONS.items() if option.entries == "names"}
_PATHS = {name for name, option in OPTIONS.items() if option.entries == "paths"}
_LISTS = "allow", "allow_port", "repos"
_VARIABLES = {  # of two that set one key, the later wins
    "LLM_MODEL": "model",
    "MAX_PARALLEL_AGENTS": "concurrency",
    **{f"RELEVO_{key.upper()}": key for key in _KEYS if key not in TABLES},
    "RELEVO_MEMORY": "store",
    "RELEVO_EMBEDDINGS": "embeddings",
}


def user_path(text: str, base: Path, env: Mapping[str, str]) -> Path:
    if text.partition("/")[0] == "~":
        try:
            return Path(env.get("HOME") or Path.home(), text[2:])
        except RuntimeError:  # as for a container's user, whom /etc/passwd does not list
            raise UsageError(f"{text} cannot be found, as this user has no home folder. Set HOME.") from None
    return (base / text).absolute()


def _tidy(layer: Layer, base: Path, env: Mapping[str, str]) -> Layer:
    for key in layer.keys() & _NAMES:
        layer[key] = tuple(name for entry in layer[key] for name in _split(entry, ","))
    for key in layer.keys() & _PATHS:  # a worker may start in another folder
        layer[key] = tuple(str(user_path(path, base, env)) for path in layer[key] if path)
    return layer


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def from_file(folder: Path | None, base: Path, env: Mapping[str, str]) -> Layer:
    if not folder:
        return {}
    if not (path := files_in(folder, ".toml").get("config")):
        for entry in entries_of(folder):  # passing over it would pass over its limits
            if entry.name.lower() in ("config.yaml", "config.yml", "config.json"):
                raise error_at(
                    folder / entry.name, None, "is not read: settings are TOML, so write them in config.toml"
                )
        return {}
    document = toml_document(path, read_text(path))
    with document.checking():
        try:
            layer = fields_of(document.data, Options, Config)
        except UnknownKey as fault:
            if len(fault.place) > 1 and fault.place[-1] in _KEYS:
                problem = "is not a key of this table: remove it, or move it above the first [table]"
                raise Fault(fault.place, problem) from None
            raise
    if memory := layer.pop("memory", None):
        layer |= {key: getattr(memory, key) for key in document.data["memory"]}
    return _tidy(layer, base, env)


def from_variables(env: Mapping[str, str]) -> Layer:
    given = set(env)
    for variable in given - _VARIABLES.keys() - {"RELEVO_HOME"}:
        if variable.upper().startswith("RELEVO_") and env[variable].strip():
            _name_unknown(variable)
    layer: Layer = {}
    for variable, key in _VARIABLES.items():
        if variable not in given or not (text := env[variable].strip()):
            continue
        value = _split(text, os.pathsep if key in _PATHS else ",") if key in (*_PATHS, *_LISTS) else text
        try:
            layer |= fields_of({key: value}, Options, Config, Memory)
        except Fault as fault:
            raise UsageError(printable(f"the variable {variable} ({key}) {fault.problem}")) from None
    return _tidy(layer, Path(), env)


@cache  # settings are loaded many times in one process
def _name_unknown(variable: str) -> None:
    """It may be a misspelt limit, or belong to another program."""
    words = f"The variable {variable} names no setting, and is ignored. Check its spelling, or unset it."
    logging.getLogger("relevo").warning(printable(words))


def from_overrides(overrides: Mapping[str, object], env: Mapping[str, str], struct: type = Options) -> Layer:
    """Only a run's options: these may come over HTTP, which must not set servers or prices."""
    try:
        layer = fields_of({key: value for key, value in overrides.items() if value is not None}, struct)
    except Fault as fault:
        key = str(fault.place[0])
        as_flag = f" ({flag(key)})" if key in OPTIONS else ""
        raise UsageError(printable(f"the option {fault.field}{as_flag} {fault.problem}")) from None
    return _tidy(layer, Path(), env)


def named_budgets(given: Mapping[str, Mapping[str, object]]) -> dict[str, NamedBudget]:
    """A program's own, in the shape of the settings' table."""
    try:
        return dict(fields_of({"budgets": given}, Config)["budgets"])
    except Fault as fault:
        raise UsageError(printable(f"{fault.field} {fault.problem}")) from None
