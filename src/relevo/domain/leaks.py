"""What open models write into a reply's text that belongs elsewhere: their thinking, and their tool calls."""

import json
import re
from collections.abc import Collection

_THOUGHTS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_UNOPENED = re.compile(r"^</think>[ \t]*$", re.MULTILINE)  # some chat templates put the opening tag in the prompt

_FENCE = re.compile(r"^[ \t]*```(\w*)[^\n]*\n(.*?)(?:^[ \t]*```|\Z)", re.MULTILINE | re.DOTALL)
_SPAN = re.compile(r"`[^`\n]*`")
_MARKUP = re.compile(
    r"""
    (?: <(?:\w{1,20}:)?(?:tool_calls?|tool_use|tool_code|toolcall|function_calls?)>
      | <[|\uff5c](?:DSML[|\uff5c])?(?:tool|function)[_\u2581]calls?[\w\u2581]{0,30}[|\uff5c]?>
      | <\|(?:python_tag|python_start|START_ACTION)\|> | \[TOOL_(?:CALLS|REQUEST)\]
    ) (?: \w | \s*[<{\[] | [ \t]*\n )
    | <function=[\w.-]+> | <(?:\w{1,20}:)?invoke\ name=" | \bto=functions\.\w | \bfunctools\[\s*\{
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAMES = ("name", "tool", "tool_name", "function", "action", "recipient_name")
_ARGUMENTS = {"arguments", "parameters", "args", "params", "input", "action_input", "tool_input"}
_LONGEST_LEAD = 400  # characters, as in "I will read the file first:". After more, a call is an answer's example.


def without_thinking(text: str) -> str:
    """`text` without the thinking that it starts with. Thinking that never ends leaves nothing."""
    opened = text.lstrip()
    for opening, closing in _THOUGHTS.items():
        if opened.startswith(opening):
            return opened.partition(closing)[2].lstrip()
    found = _UNOPENED.search(text) if "</think>" in text else None
    if found and "<think>" not in (before := text[: found.start()]) and before.count("```") % 2 == 0:
        return text[found.end() :].lstrip()
    return text


def has_written_call(text: str, tools: Collection[str] = ()) -> bool:
    """Whether `text` tries to call a tool. An answer that quotes a call as code, and goes on, does not."""
    if _MARKUP.search(_SPAN.sub("", _FENCE.sub("", text))):
        return True
    text = text.strip()
    for fence in _FENCE.finditer(text):
        if fence.end() == len(text) and fence.start() <= _LONGEST_LEAD:
            code = fence[2].strip()
            is_marked = _MARKUP.match(code) and any(name in code for name in tools)
            return fence[1] in ("tool_code", "tool_call") or bool(is_marked) or _is_call(code, tools)
    starts = [found.end() for found in re.finditer(r"^|[.:] +(?=[{\[<])", text[:_LONGEST_LEAD], re.MULTILINE)]
    return any(_is_call(text[at:], tools) for at in starts if "```" not in text[:at])


def _is_call(text: str, tools: Collection[str]) -> bool:
    """Whether `text` is a call of one of `tools` in a form that has no marker: JSON, Python, ReAct or its own tag."""
    if text.startswith(("{", "[")):
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text)
            return text[end:].lstrip(" \n;,")[:1] in ("", "{", "<") and _names_tool(value, tools)
        except (ValueError, RecursionError):  # broken JSON is a common reason why the server did not take it
            pass
    forms = (
        r'\[?\s*\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)"',
        r"\[?([\w-]+)\((?:\w+=|[{\"']|\)).*(?<=\))\]?\Z",
        r"Action: *([\w-]+)\s+Action Input:",
        r"<([\w-]+)(?:>| \w+=).*>\Z",
    )
    return any((found := re.match(form, text, re.DOTALL)) and found[1] in tools for form in forms)


def _names_tool(value: object, tools: Collection[str]) -> bool:
    if isinstance(value, list):
        return bool(value) and _names_tool(value[0], tools)
    if not isinstance(value, dict):
        return False
    names = [name.removeprefix("functions.") for key in _NAMES if isinstance(name := value.get(key), str)]
    if any(name in tools for name in names) and _ARGUMENTS & value.keys():
        return True
    return any(_names_tool(value.get(key), tools) for key in ("function", "function_call", "tool_call", "tool_calls"))
