"""A tool is a typed function that a model may call."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import msgspec

from relevo.domain.approvals import leading_words
from relevo.domain.errors import UsageError
from relevo.domain.messages import ToolSpec
from relevo.domain.results import Approval
from relevo.domain.threads import in_own_thread
from relevo.tools.context import ToolContext
from relevo.tools.parameters import Parameters, decode

Arguments = dict[str, Any]
NAME_LENGTH = 64  # the longest name that every provider takes


class Need(msgspec.Struct, frozen=True):
    """Why a call needs approval, where that takes more than a sentence."""

    why: str
    opens: tuple[str, ...]  # the walls that it would open, which an answer of `always` is bound to
    once: bool = False  # it is asked every time
    by_setting: bool = True  # the `allow` setting can approve it


async def never(arguments: Arguments, context: ToolContext) -> str | None:
    return None


async def always(arguments: Arguments, context: ToolContext) -> str | None:
    return "this tool asks before every call"


def whole_workspace(arguments: Arguments, context: ToolContext) -> Path | None:
    return context.workspace.root if context.workspace else None


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    function: Callable[..., Any]
    convert: Callable[[Arguments], Arguments]
    read_only: bool = False  # such calls of one reply run together, and run again after a crash
    context_name: str | None = None  # the function's parameter that takes the ToolContext
    why_ask: Callable[[Arguments, ToolContext], Awaitable[str | Need | None]] = never
    lock: Callable[[Arguments, ToolContext], Path | None] = whole_workspace  # what a writer locks for the call

    @property
    def name(self) -> str:
        return self.spec.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def parse(self, arguments: str) -> Arguments:
        """The validated arguments. A ToolError tells the model what is wrong with them."""
        return self.convert(decode(arguments))

    async def approval(self, arguments: Arguments, context: ToolContext) -> Approval | None:
        """The exact call and why a person must approve it, if one must."""
        if (need := await self.why_ask(arguments, context)) is None:
            return None
        if isinstance(need, str):
            need = Need(need, opens=(need,))
        shown = ", ".join(f"{name}={_json(value)}" for name, value in arguments.items())
        always = None if need.once else " ".join([self.name, *leading_words(arguments.get("command"))])
        plain = json.loads(_json(arguments))
        return Approval(self.name, plain, f"{self.name}({shown})", need.why, need.opens, always, need.by_setting)

    async def run(self, arguments: Arguments, context: ToolContext) -> str:
        if self.context_name:
            arguments = arguments | {self.context_name: context}
        if inspect.iscoroutinefunction(self.function):
            result = self.function(**arguments)
        else:
            result = await in_own_thread(self._call_blocking, arguments)
        return _text(await result if inspect.isawaitable(result) else result)

    def _call_blocking(self, arguments: Arguments) -> Any:
        result = self.function(**arguments)
        return result if inspect.isawaitable(result) else _text(result)  # a generator does its work as it is read


@overload
def tool(
    function: Callable[..., Any], /, *, read_only: bool = ..., needs_approval: bool = ..., name: str | None = ...
) -> Tool: ...
@overload
def tool(
    *, read_only: bool = ..., needs_approval: bool = ..., name: str | None = ...
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    read_only: bool = False,
    needs_approval: bool = False,
    name: str | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a typed function. The model sees its name, its docstring and its parameters."""

    def build(function: Callable[..., Any]) -> Tool:
        title = name or getattr(function, "__name__", "")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", title) or len(title) > NAME_LENGTH:
            raise UsageError(
                f"{title!r} cannot name a tool. Pass name= with up to {NAME_LENGTH} letters, digits, _ or -."
            )
        parameters = Parameters(function)
        spec = ToolSpec(title, inspect.getdoc(function) or "", parameters.schema)
        why_ask = always if needs_approval else never
        return Tool(spec, function, parameters.convert, read_only, parameters.context_name, why_ask)

    return build if function is None else build(function)


def _text(result: Any) -> str:
    return result if isinstance(result, str) else _json(result)


def _json(value: Any) -> str:
    """Encoded by the standard library, which takes half a surrogate pair, as in a file name that is not UTF-8."""
    plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return list(value) if isinstance(value, Iterator) else str(value)
