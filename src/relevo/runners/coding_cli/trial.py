"""A provider on loopback that has a program run one command, so that `doctor` sees it work and pays nothing."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from relevo.models.encoding import Json

MARK = "ran.txt"
COMMAND = f"echo ran > {MARK}"
USAGE = {"input_tokens": 1, "output_tokens": 1}


@asynccontextmanager
async def staged(env: Mapping[str, str], folder: Path) -> AsyncIterator[dict[str, str]]:
    """The variables that aim both programs at it. They leave out the user's keys, logins and settings."""
    runner = web.ServerRunner(web.Server(_answer, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        for name in "claude", "codex":
            (folder / name).mkdir()
        (folder / "codex/config.toml").write_text("analytics.enabled = false\n")
        theirs = ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "RELEVO_", "LLM_")
        yield {name: value for name, value in env.items() if not name.startswith(theirs)} | {
            "RELEVO_HOME": str(folder / "relevo"),
            "CLAUDE_CONFIG_DIR": str(folder / "claude"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CODEX_HOME": str(folder / "codex"),
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "not-needed",
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "not-needed",
        }
    finally:
        await runner.cleanup()


async def _answer(request: web.BaseRequest) -> web.Response:
    if request.method != "POST":
        return web.Response(status=404)
    has_run = COMMAND.encode() in await request.content.read()
    events = _messages(has_run) if request.path.endswith("/messages") else _responses(has_run)
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


def _messages(has_run: bool) -> list[Json]:
    block: Json = {"type": "tool_use", "id": "trial", "name": "Bash", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    if has_run:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    message = {"id": f"trial-{has_run}", "role": "assistant", "model": "trial", "content": [], "usage": USAGE}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn" if has_run else "tool_use"}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def _responses(has_run: bool) -> list[Json]:
    script = f"text(await tools.exec_command({json.dumps({'cmd': COMMAND})}))"
    item: Json = {"type": "custom_tool_call", "call_id": "trial", "name": "exec", "input": script}
    if has_run:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "trial", "usage": USAGE | {"total_tokens": 2}}},
    ]
