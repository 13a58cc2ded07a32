"""Codex. Its commands run in its own sandbox, under our rules."""

import json
import re
import shlex
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress

from relevo.domain.errors import UsageError
from relevo.domain.messages import Memo, Observation, ToolCall
from relevo.runners.coding_cli import codex_config
from relevo.runners.coding_cli import program as told
from relevo.runners.coding_cli.codex_sandbox import CodexSandbox
from relevo.runners.coding_cli.our_tools import PREFIX
from relevo.runners.coding_cli.program import Command, Event, Program, Record, Turn
from relevo.runners.coding_cli.wires import RESPONSES, Upstream

FLAGS = ("exec", "--json", "--ignore-user-config", "--ignore-rules", "--skip-git-repo-check")
MOUNT_POINTS = (".git", ".agents", ".aws", ".codex", ".relevo")
CALLS = ("command_execution", "file_change", "mcp_tool_call")
REFUSED = re.compile(r"\b40[0-4]\b|invalid_request|log ?in", re.IGNORECASE)
NO_KEY = "Missing environment variable"
KEY_URL, LOGIN_URL = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"


class Codex(Program):
    title, provider, wire, no_session = "Codex", "openai", RESPONSES, "no rollout found"
    tools_note = (
        f"Relevo's tools are named {PREFIX}…, and ALL_TOOLS lists them. Only ask_human among them reaches the user,"
        " and only its shell can ask for approval, as for the network."
    )

    @staticmethod
    def unroutable(env: Mapping[str, str]) -> str | None:
        return codex_config.of_user(env).unroutable

    def upstream(self, headers: Mapping[str, str]) -> Upstream:
        if "chatgpt-account-id" in headers:
            return Upstream(self._own.url or LOGIN_URL, by_subscription=True, takes_cap=False)
        given = self.workspace.env.get("OPENAI_BASE_URL", "").strip().rstrip("/")
        return Upstream(self._own.url or given or KEY_URL, by_subscription=False)

    def limit_resets(self, headers: Mapping[str, str], body: str) -> float | None:
        with suppress(ValueError):
            match json.loads(body):
                case {"error": {"type": "usage_limit_reached", "resets_at": int(resets)}}:
                    return resets
                case {"error": {"type": "usage_limit_reached", "resets_in_seconds": int(seconds)}}:
                    return time.time() + seconds
        return None

    @asynccontextmanager
    async def command(self, turn: Turn) -> AsyncIterator[Command]:
        self._check_permissions()
        self._begun, self._completed, self._tools, self._turn = set[str](), False, turn.tools, turn
        self._own = codex_config.of_user(self.workspace.env)
        chosen = {"model": self.model, "model_reasoning_effort": self.job.effort}
        config = codex_config.aimed(self._own, turn.address, is_metered=turn.is_metered)
        config |= {name: value for name, value in chosen.items() if value}
        env = turn.terms.variables | self.login("OPENAI_", "CODEX_", "AWS_", "HTTP", "http") | self._own.variables
        env |= self.past_proxies(env) | {codex_config.TOKEN_VARIABLE: turn.address.token}
        rules = codex_config.confining(self.workspace, turn.terms, self.executable, "shell" in self.job.tools)
        sandbox = CodexSandbox(self.executable, self.workspace, rules, env, turn.private)
        resume = ["resume", turn.session] if turn.session else []
        folder = f"--cd={self.workspace.root}"  # or it would go on in the one where its conversation began
        with self._mount_points():
            await sandbox.prepare()
            flags = codex_config.as_flags(config | sandbox.rules)
            yield Command([self.executable, *FLAGS, folder, *flags, *resume, "-"], sandbox.env)
            if self._completed:  # its output would not show that the sandbox broke on the way
                await sandbox.check()

    @contextmanager
    def _mount_points(self) -> Iterator[None]:
        """Its sandbox makes these where they are missing, and a kill leaves them: as folders, they are in no patch."""
        root, journal = self.workspace.root, self.job.journal
        if self.workspace.read_only:
            yield
            return
        if (absent := journal.memo("mount points")) is None:
            absent = " ".join(name for name in MOUNT_POINTS if not (root / name).exists())
            journal.add(Memo("mount points", absent))
        with suppress(OSError):
            (root / ".relevo").mkdir()  # the one that it would make as a file
        try:
            yield
        finally:
            for name in absent.split():
                with suppress(OSError):
                    (root / name).rmdir()

    def _check_permissions(self) -> None:
        """Codex does all its work through commands, and has no list of allowed ones."""
        if self.role.commands is not None:
            fault = f"the role {self.role.name} allows only some commands"
        elif "shell" in self.job.tools:
            return
        elif not self.workspace.read_only or self.job.request.narrowing.tools is not None:
            fault = "this task may not use `shell`"
        else:
            return
        raise UsageError(f"Codex cannot be held to its limits: {fault}. Give the task to claude-code or relevo.")

    def read(self, record: Record) -> Iterator[Event]:
        match record:
            case {"type": "thread.started", "thread_id": str(session)}:
                yield told.Session(session)
            case {"item": {"type": kind}} if kind in (*CALLS, "agent_message", "reasoning") and self._went_past_us():
                raise UsageError(
                    "Codex called its model past Relevo, which cannot count that, so it was stopped."
                    " Take model_provider out of its managed configuration."
                )
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                yield told.Said(text)
            case {"type": "item.started" | "item.completed", "item": item} if item["type"] in CALLS:
                yield from self._read_call(item, ended=record["type"] == "item.completed")
            case {"type": "turn.completed"}:
                self._completed = True
                yield told.Done()
            case {"type": "turn.failed", "error": {"message": message}}:
                final = bool(REFUSED.search(message))
                yield told.Done(message, "account") if NO_KEY in message else self.failure(message, final=final)

    def _went_past_us(self) -> bool:
        """Some other program under its name, which calls no model, does not ask for our tools either."""
        return self._turn.is_metered and self._tools.were_listed and not self._turn.has_called()

    def _read_call(self, item: Record, *, ended: bool) -> Iterator[Event]:
        ok = item.get("status") == "completed"
        if item["type"] == "file_change":
            paths = [self.relative(change["path"]) for change in item["changes"]]
            name, subject, output = "apply_patch", ", ".join(paths), item.get("status", "")
            observed = [Observation("changed", path) for path in paths if ok]
        elif item["type"] == "mcp_tool_call":
            name, subject = item["tool"], json.dumps(item.get("arguments") or {}, ensure_ascii=False)
            output = "\n".join(part.get("text", "") for part in (item.get("result") or {}).get("content", ()))
            observed = list(self._tools.take_observed()) if ended else []
        else:
            name, subject, output = "exec_command", _unwrapped(item["command"]), item.get("aggregated_output", "")
            code = item.get("exit_code")
            observed = [] if code is None else [Observation("ran", subject, f"exit {code}")]
        if item["id"] not in self._begun:
            self._begun.add(item["id"])
            yield told.Began(ToolCall(item["id"], name, json.dumps({"input": subject}, ensure_ascii=False)), subject)
        if ended:
            yield told.Ended(item["id"], output, ok, tuple(observed))


def _unwrapped(command: str) -> str:
    with suppress(ValueError):
        match shlex.split(command):
            case [_, "-c" | "-lc", inner]:
                return inner
    return command
