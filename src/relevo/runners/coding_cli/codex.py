"""Codex. Its commands run in its own sandbox, under our rules. Its usage is read from its log of the conversation."""

import json
import re
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from msgspec.structs import astuple

from relevo.domain.errors import UsageError
from relevo.domain.messages import Memo, Observation, ToolCall
from relevo.domain.usage import Tokens
from relevo.runners.coding_cli import codex_config
from relevo.runners.coding_cli import program as told
from relevo.runners.coding_cli.codex_sandbox import CodexSandbox
from relevo.runners.coding_cli.program import Command, Event, Program, Record, Turn
from relevo.runners.coding_cli.tail import Tail

FLAGS = ("exec", "--json", "--ignore-user-config", "--ignore-rules", "--skip-git-repo-check")
MOUNT_POINTS = (".git", ".agents", ".aws", ".codex", ".relevo")
COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
REFUSED = re.compile(r"\b40[0-4]\b|invalid_request|usage limit|log ?in|Missing environment variable", re.IGNORECASE)


class Codex(Program):
    title, provider, bills, no_session = "Codex", "openai", False, "no rollout found"

    @asynccontextmanager
    async def command(self, turn: Turn) -> AsyncIterator[Command]:
        self._check_permissions()
        self._charged, self._resumed, self._answered = turn.charged, turn.session, False
        self._session: str | None = None
        self._log: Tail | None = None
        self._begun = set[str]()
        self._completed = False
        config, secrets = codex_config.of_user(self.workspace.env)
        self._model = model = self.role.model or config.get("model")
        config |= {"model": model} if model else {}
        env = turn.terms.variables | self.login("OPENAI_", "CODEX_", "HTTP", "http") | secrets
        rules = codex_config.confining(self.workspace, turn.terms, self.executable, "shell" in self.job.tools)
        sandbox = CodexSandbox(self.executable, self.workspace, rules, env, turn.private)
        resume = ["resume", turn.session] if turn.session else []
        with self._mount_points():
            await sandbox.prepare()
            flags = codex_config.as_flags(config | sandbox.rules)
            yield Command([self.executable, *FLAGS, *flags, *resume, "-"], sandbox.env)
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
                self._session = session
                self._charged = self._charged if session == self._resumed else Tokens(0, 0)
                yield told.Session(session)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                yield from self.poll()
                yield told.Said(text)
            case {"type": "item.started" | "item.completed", "item": {"type": "command_execution" | "file_change"}}:
                yield from self._read_call(record["item"], ended=record["type"] == "item.completed")
            case {"type": "turn.completed"}:
                self._completed = True
                yield from self.poll()
                yield from self._read_total(record.get("usage") or {})
                yield told.Done()
            case {"type": "turn.failed", "error": {"message": message}}:
                yield told.Done(message, final=bool(REFUSED.search(message)))

    def poll(self) -> Iterator[Event]:
        """Its output gives usage only at the end of a turn, which is too late to stop it."""
        if self._session and not self._log:
            found = codex_config.folder(self.workspace.env).glob(f"sessions/*/*/*/rollout-*{self._session}.jsonl")
            self._log = next(map(Tail, found), None)
        for record in self._log.records() if self._log else ():
            match record:
                case {"type": "turn_context", "payload": {"model": str(model)}}:
                    self._model, self._answered = model, False
                    yield told.Calling(model)
                case {"type": "response_item", "payload": payload}:
                    self._answered = payload.get("role") == "assistant" and payload.get("phase") != "commentary"
                    if self._model and payload.get("type", "").endswith("call_output"):
                        yield told.Calling(self._model)
                case {"type": "token_usage_record", "payload": {"thread_token_usage": total}}:
                    yield from self._used(total, last=self._answered)

    def _read_total(self, total: Record) -> Iterator[Event]:
        if not self._log:  # then this is all that it reports
            if self._model:
                yield told.Calling(self._model)
            if (total.get("input_tokens") or 0) <= self._charged.input:  # too small to include the earlier turns
                self._charged = Tokens(0, 0)
        yield from self._used(total, last=True)

    def _used(self, total: Record, *, last: bool) -> Iterator[Event]:
        """Its counts are of the whole conversation, so what was charged before a crash is not charged again."""
        counts = Tokens(*(total.get(name) or 0 for name in COUNTS))
        if counts.input > self._charged.input:
            new = Tokens(*(max(0, now - was) for now, was in zip(astuple(counts), astuple(self._charged), strict=True)))
            self._charged = counts
            yield told.Used(new, last)

    def _read_call(self, item: Record, *, ended: bool) -> Iterator[Event]:
        ok = item.get("status") == "completed"
        if item["type"] == "file_change":
            paths = [self.relative(change["path"]) for change in item["changes"]]
            name, subject, output = "apply_patch", ", ".join(paths), item.get("status", "")
            observed = [Observation("changed", path) for path in paths if ok]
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
