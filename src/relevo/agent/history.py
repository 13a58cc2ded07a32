"""An agent's conversation with its model, kept in step with the transcript, and how large it may be."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from relevo.agent.conversations import open_conversation
from relevo.domain.messages import Earlier, Entry, Message, Prefix, Reply, ToolResult, ToolSpec, User, note_files
from relevo.domain.reading import Seen
from relevo.domain.text import BYTES_PER_TOKEN
from relevo.domain.usage import ModelFacts, Tokens
from relevo.models import Conversation
from relevo.task import transcript
from relevo.task.budget import FRAMING
from relevo.task.job import Job


class _Mark(NamedTuple):
    """The request that a reply answered."""

    size: int
    most: int | None  # tokens, whichever of its results give way to placeholders; None if it was not counted


class Prompt:
    """A conversation under one prefix, measured from the provider's last count of it."""

    def __init__(self, conversation: Conversation, messages: Iterable[Message], bytes_per_token: float) -> None:
        self.conversation, self.bytes_per_token = conversation, bytes_per_token
        self._counted, self._size_counted, self._reply_size = Tokens(0, 0), 0, 0
        self._results: dict[str, ToolResult | None] = {}
        self._precious: set[str] = set()
        self._marks: list[_Mark] = []  # one for each reply
        self._hideable = self._placeholders = 0  # bytes that hiding all tool output would take out, and put in
        self._spared = self._spared_if_hidden = 0  # bytes that are known not to be a token each
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        conversation = self.conversation
        if isinstance(message, ToolResult):  # they finish in any order, and are sent in the order of their calls
            self._results[message.call_id] = message
            if all(self._results.values()):
                for result in filter(None, self._results.values()):
                    self._add_result(result)
            return
        before = conversation.size
        conversation.add(message)
        if isinstance(message, Reply):
            self._results = dict.fromkeys(call.id for call in message.calls)
            self._precious = transcript.never_hidden(message)
            most = message.tokens.input + self._placeholders if message.tokens and message.tokens.input else None
            self._marks.append(_Mark(before, most))
            if most is not None:
                self._spared, self._spared_if_hidden = 0, max(self._spared_if_hidden, before - self._hideable - most)
            if message.tokens and message.tokens.input:
                self._counted, self._size_counted = message.tokens, conversation.size
                self._reply_size = conversation.size - before
                self.bytes_per_token = min(max(1, before / message.tokens.input), BYTES_PER_TOKEN)

    def _add_result(self, result: ToolResult) -> None:
        before = self.conversation.size
        self.conversation.add(replace(result, text=f"{result.remark}\n{result.text}") if result.remark else result)
        if result.call_id not in self._precious and transcript.is_worth_hiding(result):
            self._hideable += max(0, self.conversation.size - before - transcript.PLACEHOLDER_BYTES)
            self._placeholders += len(msgspec.json.encode(transcript.hidden(result).text))

    def measure_by(self, fuller: "Prompt") -> None:
        """This is that conversation with more of its output hidden, so the provider's counts of that one bound it."""
        pairs = zip(self._marks, fuller._marks, strict=True)
        self._spared = max([0, *(own.size - its.most for own, its in pairs if its.most is not None)])
        self._spared_if_hidden = min(self._spared, fuller._spared_if_hidden)

    @property
    def if_hidden(self) -> int:
        """About the bound with all tool output hidden."""
        return max(0, self.conversation.size - self._hideable - self._spared_if_hidden)

    @property
    def bound(self) -> int:
        """The most input tokens that the next call can be charged: no token is shorter than a byte."""
        added = self.conversation.size - self._size_counted
        return self._counted.input + max(self._counted.output, self._reply_size) + added - self._spared + FRAMING

    @property
    def likely(self) -> int:
        """The count if the new text is as dense as the old."""
        added = self.conversation.size - self._size_counted
        return self._counted.input + self._counted.output + int(added / self.bytes_per_token)


class History:
    def __init__(self, job: Job, tools: Sequence[ToolSpec], system: str) -> None:
        self._job, self._tools, self._journal = job, tools, job.journal
        self.entries = job.journal.entries
        self.call_ids: set[str] = set()
        self.seen: dict[str, Seen] = {}  # by file
        self.turns = 0
        self._bytes_per_token: float = BYTES_PER_TOKEN  # outlives a prefix, which the provider's counts do not
        for entry in self.entries:
            self._note(entry)
        digest = _digest(tools)
        found = transcript.last_prefix(self.entries)
        self.prefix, self._start = found or (Prefix(job.chain[0], system, digest), 0)
        model = self.prefix.model if self.prefix.model in job.chain else job.chain[0]
        if found and (self.prefix.model, self.prefix.tools) == (model, digest):
            self.prompt = self.rebuilt()
            self._bytes_per_token = self.prompt.bytes_per_token
        else:
            self._begin(replace(self.prefix, model=model, tools=digest))

    @property
    def model(self) -> str:
        return self.prefix.model

    @property
    def facts(self) -> ModelFacts:
        return self._job.request.facts[self.model]

    def add(self, message: Message) -> None:
        if isinstance(message, Reply):
            message = self._with_own_ids(message)
        stored = self._journal.add(message)
        assert isinstance(stored, (User, Reply, ToolResult))
        self._note(stored)
        self.prompt.add(stored)
        self._bytes_per_token = self.prompt.bytes_per_token

    def borrow(self, earlier: Earlier, messages: Sequence[Message]) -> None:
        self._journal.borrow(earlier, messages)
        for message in messages:
            self._note(message)
            self.prompt.add(message)

    def restart(self, prefix: Prefix) -> None:
        """Start a new prefix here."""
        before, prompt = self.prefix, self.prompt
        self._begin(prefix)
        if _only_hides(before, prefix):
            self.prompt.measure_by(prompt)

    def offer(self, tool: ToolSpec) -> None:
        self._tools = [*self._tools, tool]
        self.restart(replace(self.prefix, tools=_digest(self._tools)))

    def _begin(self, prefix: Prefix) -> None:
        stored = self._journal.add(prefix)
        assert isinstance(stored, Prefix)
        self.prefix, self._start = stored, len(self.entries) - 1
        self.prompt = self.rebuilt()

    def move_up(self, reason: str) -> bool:
        """Change to the next model of the chain, if there is one."""
        chain = self._job.chain
        if (position := chain.index(self.model) + 1) == len(chain):
            return False
        self._journal.event("model-changed", model=chain[position], reason=reason)
        self.restart(replace(self.prefix, model=chain[position]))
        return True

    def preview(self, prefix: Prefix) -> Prompt:
        """The conversation as it would be after `restart(prefix)`."""
        prompt = self._open(prefix, transcript.shown(self.entries, prefix, len(self.entries)))
        if _only_hides(self.prefix, replace(prefix, clip=None)):  # clipping, too, only takes away
            prompt.measure_by(self.prompt)
        return prompt

    def rebuilt(self, clip_newest: int | None = None) -> Prompt:
        """The conversation as it stands, perhaps with the output of the last reply's calls cut short."""
        since = [entry for entry in self.entries[self._start :] if isinstance(entry, (User, Reply, ToolResult))]
        messages = [*transcript.shown(self.entries, self.prefix, self._start), *since]
        for position in reversed(range(len(messages))):
            if isinstance(message := messages[position], Reply):
                break
            if isinstance(message, ToolResult):
                messages[position] = transcript.clipped(message, clip_newest)
        return self._open(self.prefix, messages)

    def _open(self, prefix: Prefix, messages: Iterable[Message]) -> Prompt:
        job = self._job
        conversation = open_conversation(job, prefix.model, prefix.system, self._tools, job.spec.output_schema)
        return Prompt(conversation, messages, self._bytes_per_token)

    def _note(self, entry: Entry) -> None:
        match entry:
            case Reply():
                self.turns += 1
                self.call_ids.update(call.id for call in entry.calls)
            case User(kind="task"):
                self.turns = 0
            case ToolResult():
                note_files(self.seen, entry.observed, entry.shown)

    def _with_own_ids(self, reply: Reply) -> Reply:
        """Providers leave ids out and repeat them. A result, a question and an idempotency key each need one."""
        calls = []
        for number, call in enumerate(reply.calls):
            spare = count(number)  # a follow-up has fewer entries than the run whose ids it inherits
            while not call.id or call.id in self.call_ids:
                call = replace(call, id=f"relevo_{len(self.entries)}_{next(spare)}")
            self.call_ids.add(call.id)
            calls.append(call)
        return replace(reply, calls=tuple(calls))


def _digest(tools: Sequence[ToolSpec]) -> str:
    return f"{zlib.crc32(msgspec.json.encode(tools)):x}"


def _only_hides(before: Prefix, after: Prefix) -> bool:
    return after.shown_from >= before.shown_from and replace(after, shown_from=before.shown_from) == before
