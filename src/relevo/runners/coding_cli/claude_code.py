"""Claude Code. Its file tools are its own, held by its permissions; its commands run in our sandbox."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from relevo.domain.errors import UsageError
from relevo.domain.messages import Observation, ToolCall
from relevo.domain.usage import Tokens
from relevo.runners.coding_cli import program as told
from relevo.runners.coding_cli.program import Command, Event, Program, Record, Turn
from relevo.runners.coding_cli.relay import Relay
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
SHELL_NOTE = "Each Bash command starts at the workspace's root, in a sandbox, and its processes end with it."
# Its own time-out drops a command's output, and the default would cut a long suite, so ours comes first.
BASH_MILLISECONDS = str((MAX_SECONDS + 30) * 1000)
VARIABLES = {
    "BASH_DEFAULT_TIMEOUT_MS": BASH_MILLISECONDS,
    "BASH_MAX_TIMEOUT_MS": BASH_MILLISECONDS,
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
}
BILLED = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens", "costUSD")
REFUSED = (400, 401, 402, 403, 404)


class ClaudeCode(Program):
    title, provider, bills, no_session = "Claude Code", "anthropic", True, "No conversation found"

    @asynccontextmanager
    async def command(self, turn: Turn) -> AsyncIterator[Command]:
        self._calls: dict[str, tuple[str, str]] = {}
        self._tokens, self._resumed = Tokens(0, 0), turn.session is not None
        self._model, self._version, self._said = "", "", ""
        self._streams, self._counted = False, set[str]()
        own = self._own_settings()
        settings = {name: own[name] for name in KEPT_SETTINGS if name in own}
        settings["permissions"] = {"deny": [*own.get("permissions", {}).get("deny", ()), *self._denied(turn)]}
        (file := turn.private / "settings.json").write_text(json.dumps(settings))
        tools = ",".join(theirs for ours, theirs in TOOLS.items() if ours in self.job.tools)
        argv = [self.executable, *FLAGS, f"--tools={tools}", f"--allowedTools={tools}", f"--settings={file}"]
        argv += [f"--add-dir={turn.temp}", f"--append-system-prompt={SHELL_NOTE}"]
        cap = turn.max_cost and f"{turn.max_cost:.6f}"
        given = {"--resume": turn.session, "--model": self.role.model, "--max-budget-usd": cap}
        argv += [f"{flag}={value}" for flag, value in given.items() if value]
        env = turn.terms.variables | self.login("ANTHROPIC_", "CLAUDE_", "AWS_", "HTTP", "http")
        env |= {name: str(value) for name, value in own.get("env", {}).items()}
        self._relay = Relay(self.job)
        async with self._relay.serving(turn.private) as prefix:
            yield Command(argv, env | VARIABLES | {"CLAUDE_CODE_SHELL_PREFIX": str(prefix)})

    def read(self, record: Record) -> Iterator[Event]:
        match record:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                self._model, self._version = record.get("model", ""), record.get("claude_code_version", "")
                yield told.Session(session)
                yield from self._calling()
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                self._streams, self._model, self._tokens = True, message["model"], _tokens(message.get("usage") or {})
                yield told.Calling(self._model, self._tokens)
            case {"type": "stream_event", "event": {"type": "message_delta", "delta": delta} as event}:
                counted = _tokens(event.get("usage") or {})
                tokens = counted if counted.input > self._tokens.input else replace(self._tokens, output=counted.output)
                yield told.Used(tokens, last=delta.get("stop_reason") == "end_turn")
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}} if not record.get("error"):
                for block in blocks:
                    yield from self._read_block(record["type"], block)
                yield from self._calling() if record["type"] == "user" else self._read_usage(record["message"])
            case {"type": "result"}:
                yield from self._read_bill(record)
                yield from self._read_result(record)

    def _calling(self) -> Iterator[Event]:
        """With no tool running, it is waiting for its model."""
        if self._model and not self._calls:
            yield told.Calling(self._model.partition("[")[0])  # as in `claude-opus-4-6[1m]`

    def _read_usage(self, message: Record) -> Iterator[Event]:
        """Without a stream, a call's usage is on each of the lines that its message is split into."""
        if self._streams or not message.get("usage") or message.get("id") in self._counted:
            return
        self._counted.update([message["id"]] if "id" in message else [])
        self._model = message.get("model", self._model)
        if self._model:
            yield told.Calling(self._model)
        yield told.Used(_tokens(message["usage"]), last=not self._calls and message.get("stop_reason") != "tool_use")

    def _read_block(self, role: str, block: Record) -> Iterator[Event]:
        match block:
            case {"type": "text", "text": text} if role == "assistant":
                self._said = text
                yield told.Said(text)
            case {"type": "tool_use", "id": id, "name": name, "input": given}:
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
                return self._relay.take_observed()
            if self._version:
                raise UsageError(f"Claude Code {self._version} ran a command outside the sandbox. Install version 2.1.")
            return (Observation("ran", subject, "outside Relevo's sandbox"),)  # some other program, under its name
        if ok and tool in ("Read", "Edit", "Write"):
            return (Observation("read" if tool == "Read" else "changed", subject),)
        return ()

    def _read_bill(self, record: Record) -> Iterator[Event]:
        # `modelUsage` and `total_cost_usd` count the whole conversation; `usage` counts this turn.
        bills = record.get("model_usage_since_last_result") or (None if self._resumed else record.get("modelUsage"))
        if bills and all("costUSD" in bill for bill in bills.values()):
            *read, written, cost = (sum(bill.get(name, 0) for bill in bills.values()) for name in BILLED)
            yield told.Total(Tokens(sum(read), written), cost)
        else:
            yield told.Total(_tokens(record.get("usage") or {}), record.get("total_cost_usd"), cumulative=True)

    def _read_result(self, record: Record) -> Iterator[Event]:
        if not record.get("is_error") and record.get("subtype", "success") == "success":
            if (report := record.get("result")) and report != self._said:
                yield told.Said(str(report))
            yield told.Done()
            return
        error = str(record.get("result") or "; ".join(record.get("errors") or ()) or record.get("subtype"))
        final = record.get("api_error_status") in REFUSED or "/login" in error
        yield told.Done(error, final, capped=record.get("subtype") == "error_max_budget_usd")

    def _denied(self, turn: Turn) -> Iterator[str]:
        """`--restricted` keeps its file tools inside the workspace. These rules guard what lies within."""
        root = self.workspace.root
        yield from ("Edit(**/.git)", "Edit(**/.git/**)", "Edit(**/.relevo/**)")
        for path, access in turn.terms.rules.items():
            if root in path.parents and access is not Access.WRITE:
                pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(path))
                for tool in ("Edit",) if access is Access.READ else ("Edit", "Read"):
                    yield from (f"{tool}(/{pattern})", f"{tool}(/{pattern}/**)")

    def _own_settings(self) -> Record:
        """`--restricted` ignores the user's settings as well as the repository's, but a login may need them."""
        env = self.workspace.env
        file = Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude", "settings.json")
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"{file} cannot be read: {error}. Repair it.") from None


def _tokens(usage: Record) -> Tokens:
    names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
    fresh, output, read, written = (usage.get(name) or 0 for name in names)
    return Tokens(fresh + read + written, output, read, written)
