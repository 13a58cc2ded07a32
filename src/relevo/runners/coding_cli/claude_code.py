"""Claude Code. Its file tools are its own, held by its permissions; its commands run in our sandbox."""

import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.domain.messages import Observation, ToolCall
from relevo.runners.coding_cli import program as told
from relevo.runners.coding_cli.loopback import TOKEN_HEADER, TOOLS_PATH
from relevo.runners.coding_cli.our_tools import PREFIX, SERVER
from relevo.runners.coding_cli.program import Command, Event, Program, Record, Turn
from relevo.runners.coding_cli.relay import Relay
from relevo.runners.coding_cli.wires import MESSAGES, Upstream
from relevo.tools.commands import MAX_SECONDS
from relevo.workspace.paths import home
from relevo.workspace.sandbox.policy import Access

TOOLS = {
    "read_file": "Read",
    "list_files": "Glob",
    "search": "Grep",
    "edit_file": "Edit",
    "write_file": "Write",
    "shell": "Bash",
}
FLAGS = """
    --print --output-format stream-json --verbose --include-partial-messages --restricted --strict-mcp-config
    --disable-slash-commands --permission-mode dontAsk
""".split()  # noqa: SIM905
KEPT_SETTINGS = ("model", "effortLevel", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "forceLoginMethod")
SHELL_NOTE = "Each Bash command starts at the workspace's root, in a sandbox."
# Its own time-out drops a command's output, and the default would cut a long suite, so ours comes first.
BASH_MILLISECONDS = str((MAX_SECONDS + 30) * 1000)
VARIABLES = {
    "BASH_DEFAULT_TIMEOUT_MS": BASH_MILLISECONDS,
    "BASH_MAX_TIMEOUT_MS": BASH_MILLISECONDS,
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # a call is settled from its stream
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_TOOL_TIMEOUT": str(10**9),  # the task's own time limit comes first
}
REFUSED = (400, 401, 402, 403, 404)
USUAL_URL = "https://api.anthropic.com"
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude on AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
}
OFF = ("", "0", "false", "no", "off")


class ClaudeCode(Program):
    title, provider, wire, no_session = "Claude Code", "anthropic", MESSAGES, "No conversation found"
    tools_note = f"Bash cannot ask for approval. For a command that needs it, use {PREFIX}shell, if you have that."

    @staticmethod
    def unroutable(env: Mapping[str, str]) -> str | None:
        given = {**env, **_own_variables(_own_settings(env))}
        return next((cloud for name, cloud in CLOUDS.items() if given.get(name, "").strip().lower() not in OFF), None)

    def upstream(self, headers: Mapping[str, str]) -> Upstream:
        return Upstream(self._url, by_subscription="oauth" in headers.get("anthropic-beta", ""))

    def limit_resets(self, headers: Mapping[str, str], body: str) -> float | None:
        if headers.get("anthropic-ratelimit-unified-status") == "rejected":
            with suppress(KeyError, ValueError):
                return int(headers["anthropic-ratelimit-unified-reset"])
        return None

    @asynccontextmanager
    async def command(self, turn: Turn) -> AsyncIterator[Command]:
        self._calls: dict[str, tuple[str, str]] = {}
        self._resets: float | None = None
        self._version, self._said, self._tools, self._turn = "", "", turn.tools, turn
        own = _own_settings(self.workspace.env)
        env = turn.terms.variables | self.login("ANTHROPIC_", "CLAUDE_", "AWS_", "GOOGLE_", "CLOUD_ML_", "HTTP", "http")
        env |= _own_variables(own)
        self._url = env.get("ANTHROPIC_BASE_URL", "").strip().rstrip("/") or USUAL_URL
        ours = VARIABLES | self.past_proxies(env) | (_aimed(env, turn) if turn.is_metered else {})
        settings = {name: own[name] for name in KEPT_SETTINGS if name in own}
        settings["permissions"] = {"deny": [*own.get("permissions", {}).get("deny", ()), *self._denied(turn)]}
        settings["env"] = ours  # those of its other files would beat our variables
        server = {"type": "http", "url": turn.address.url + TOOLS_PATH, "headers": {TOKEN_HEADER: turn.address.token}}
        (file := turn.private / "settings.json").write_text(json.dumps(settings))
        (servers := turn.private / "servers.json").write_text(json.dumps({"mcpServers": {SERVER: server}}))
        tools = ",".join(theirs for name, theirs in TOOLS.items() if name in self.job.tools)
        argv = [self.executable, *FLAGS, f"--tools={tools}", f"--allowedTools={tools},mcp__{SERVER}"]
        argv += [f"--settings={file}", f"--mcp-config={servers}"]
        argv += [f"--add-dir={turn.temp}", f"--append-system-prompt={SHELL_NOTE}"]
        given = {"--resume": turn.session, "--model": self.model, "--effort": self.job.effort}
        argv += [f"{flag}={value}" for flag, value in given.items() if value]
        self._relay = Relay(turn.tools)
        async with self._relay.serving(turn.private) as prefix:
            yield Command(argv, env | ours | {"CLAUDE_CODE_SHELL_PREFIX": str(prefix)})

    def read(self, record: Record) -> Iterator[Event]:
        match record:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                self._version = record.get("claude_code_version", "")
                yield told.Session(session)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}} if not record.get("error"):
                for block in blocks:
                    yield from self._read_block(record["type"], block)
            case {"type": "stream_event"} if self._version and self._turn.is_metered and not self._turn.has_called():
                raise UsageError(
                    "Claude Code called its model past Relevo, which cannot count that, so it was stopped."
                    " Take ANTHROPIC_BASE_URL, or the choice of a cloud, out of its managed settings."
                )
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(resets)}}:
                self._resets = resets
            case {"type": "result"}:
                yield from self._read_result(record)

    def _read_block(self, role: str, block: Record) -> Iterator[Event]:
        match block:
            case {"type": "text", "text": text} if role == "assistant":
                self._said = text
                yield told.Said(text)
            case {"type": "tool_use", "id": id, "name": name, "input": given}:
                name = name.removeprefix(PREFIX)
                subject = self.relative(str(given.get("file_path") or given.get("command") or given.get("pattern", "")))
                self._calls[id], self._said = (name, subject), ""
                yield told.Began(ToolCall(id, name, json.dumps(given, ensure_ascii=False)), subject)
            case {"type": "tool_result", "tool_use_id": id} if id in self._calls:
                content, ok = block.get("content") or "", not block.get("is_error")
                text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
                yield told.Ended(id, text, ok, self._observed(*self._calls.pop(id), ok))

    def _observed(self, tool: str, subject: str, ok: bool) -> tuple[Observation, ...]:
        if tool == "Bash":
            if not ok or self._relay.used:
                return self._tools.take_observed()
            if self._version:
                raise UsageError(f"Claude Code {self._version} ran a command outside the sandbox. Install version 2.1.")
            return (Observation("ran", subject, "outside Relevo's sandbox"),)  # some other program, under its name
        if ok and tool in ("Read", "Edit", "Write"):
            return (Observation("read" if tool == "Read" else "changed", subject),)
        return self._tools.take_observed() if tool in self._tools.offered else ()

    def _read_result(self, record: Record) -> Iterator[Event]:
        if not record.get("is_error") and record.get("subtype", "success") == "success":
            if (report := record.get("result")) and report != self._said:
                yield told.Said(str(report))
            yield told.Done()
            return
        error = str(record.get("result") or "; ".join(record.get("errors") or ()) or record.get("subtype"))
        if self._resets:
            yield told.Done(error, "busy", self._resets)
        elif "/login" in error:
            yield told.Done(error, "account")
        else:
            yield self.failure(error, final=record.get("api_error_status") in REFUSED)

    def _denied(self, turn: Turn) -> Iterator[str]:
        """`--restricted` keeps its file tools inside the workspace. These rules guard what lies within."""
        root = self.workspace.root
        yield from ("Edit(**/.git)", "Edit(**/.git/**)", "Edit(**/.relevo/**)")
        for path, access in turn.terms.rules.items():
            if root in path.parents and access is not Access.WRITE:
                pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(path))
                for tool in ("Edit",) if access is Access.READ else ("Edit", "Read"):
                    yield from (f"{tool}(/{pattern})", f"{tool}(/{pattern}/**)")


def _aimed(env: Mapping[str, str], turn: Turn) -> dict[str, str]:
    headers = [env.get("ANTHROPIC_CUSTOM_HEADERS", "").strip(), f"{TOKEN_HEADER}: {turn.address.token}"]
    return {"ANTHROPIC_BASE_URL": turn.address.url, "ANTHROPIC_CUSTOM_HEADERS": "\n".join(filter(None, headers))}


def _own_settings(env: Mapping[str, str]) -> Record:
    """`--restricted` ignores the user's settings as well as the repository's, but a login may need them."""
    file = Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude", "settings.json")
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file} cannot be read: {error}. Repair it.") from None


def _own_variables(settings: Record) -> dict[str, str]:
    return {name: str(value) for name, value in settings.get("env", {}).items()}
