import pytest
from support.provider import call

from relevo.domain.leaks import has_written_call, without_thinking

TOOLS = ("read_file", "shell", "search")
JSON = '{"name": "read_file", "arguments": {"path": "a.txt"}}'
BAR, LOW = "\uff5c", "\u2581"
WRITTEN = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    "I will look.\n<tool_call>\n<function=bash>\n<parameter=command>ls</parameter>\n</function>\n</tool_call>",
    "<tool_call>read_file\n<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
    '<function=read_file>{"path": "a"}</function>',
    '<function_calls>\n<invoke name="read_file">',
    '<minimax:tool_call>\n<invoke name="shell">',
    f"[TOOL_CALLS] [{JSON}]",
    '[TOOL_CALLS]read_file[ARGS]{"path": "a"}',
    f"<|python_tag|>{JSON}",
    f"<{BAR}tool{LOW}calls{LOW}begin{BAR}><{BAR}tool{LOW}call{LOW}begin{BAR}>read_file",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:0",
    '<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{"path": "a"}',
    JSON,
    JSON[:-2],
    f"[{JSON}, {JSON}]",
    f"Let me read it: {JSON}",
    f"Let me read it.\n\n```json\n{JSON}\n```",
    f"```xml\n<tool_call>\n{JSON}\n</tool_call>\n```",
    '{"type": "function", "function": {"name": "shell", "parameters": {"command": "ls"}}}',
    '```tool_code\nprint(default_api.read_file(path="a"))\n```',
    '[read_file(path="a.txt"), shell(command="ls")]',
    'Thought: I need the file.\nAction: read_file\nAction Input: {"path": "a"}',
    "<read_file>\n<path>a.txt</path>\n</read_file>",
]
ANSWERS = [
    "The parser drops `<tool_call>{` and `<function=x>` blocks.",
    "It ignores <tool_call> tags.",
    f"A call looks like this:\n\n```json\n{JSON}\n```\n\nThe name comes first.",
    f"```\n<tool_call>\n{JSON}\n</tool_call>\n```\nThat is Qwen's form.",
    '{"name": "Ann", "arguments": 3}',
    '{"name": "search", "count": 3}',
    "search() is defined in a.py (line 3).",
    "Run this:\n```sh\nls\n```",
]


@pytest.mark.parametrize("text", WRITTEN + ANSWERS)
def test_a_written_call_is_told_from_an_answer(text):
    assert has_written_call(text, TOOLS) == (text in WRITTEN)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("<think>\nHm.\n</think>\n\nThree.", "Three."),
        ("Hm.\n</think>\nThree.", "Three."),
        ("[THINK]Hm.[/THINK]Three.", "Three."),
        ("<think>Hm, and", ""),
        ("It strips\n```\n</think>\n```", "It strips\n```\n</think>\n```"),
    ],
)
def test_thinking_is_left_out(text, left):
    assert without_thinking(text) == left


@pytest.mark.parametrize("leak", [JSON, "<think>I should read it.</think>"])
async def test_a_leak_is_nudged_and_never_becomes_the_answer(site, provider, leak):
    provider.on("[once]", leak, call("list_files"), "Done.")
    provider.on("[always]", leak)
    assert (await site.run("[once]")).answer == "Done."
    result = await site.run("[always]")
    assert result.status == "failed" and leak not in result.answer
