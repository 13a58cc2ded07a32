"""The rows that change as a run goes on, and how values are stored. The states' field names are part of the format."""

import zlib
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from relevo.domain.budget import UNLIMITED, Amount, Call
from relevo.domain.errors import UnreadableRow
from relevo.domain.lifecycle import TASK_ENDED, Awaited, RunStatus, TaskStatus
from relevo.domain.options import Limits
from relevo.domain.outages import Wait
from relevo.domain.plan import TaskSpec
from relevo.domain.reasons import Limit, Reason
from relevo.domain.results import Event
from relevo.domain.routes import Place
from relevo.domain.runs import Note, Outcome, Request
from relevo.domain.text import line
from relevo.domain.usage import Usage
from relevo.ledger.sleep import ClockGap

T = TypeVar("T")
S = TypeVar("S")

RECHECK_SECONDS = 60  # a task that waits for a provider falls due at least this often
# Most steps are too short to compress by themselves. Stored bodies need exactly these bytes, so they never change.
_USUAL_WORDS = (
    b'[{"type":"memo","key":"","value":""},{"type":"user","text":"","kind":"news"},{"type":"started","call_id":"toolu_'
    b'"raw":{"messages":[{"keep":{"type":"thinking","thinking":"","signature":""responses":"encrypted_content":"'
    b'"status":"error","observed":[["ran","changed","read","shown":"remark":"[Relevo: You have $ left to spend.]"'
    b'"name":"shell","arguments":"{\\"command\\": \\"edit_file","write_file","search","model":"anthropic/claude-'
    b'[{"type":"toolresult","call_id":"call_","text":"[exit 0]"}][{"type":"reply","model":"openai/gpt-'
    b'","calls":[{"id":"call_","name":"read_file","arguments":"{\\"path\\": \\"}"}],"tokens":[,0,0]}]'
)


class Renewal(Struct, frozen=True):
    """The reservation of a call that keeps a task's prompt cached."""

    call: Call
    worker: str
    abandoned: float  # from then on


class Tally(NamedTuple):
    """The figures of a row of `totals`. `unpriced` counts the tokens that `cost` leaves out."""

    cost: float = 0
    tokens: int = 0
    unpriced: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    unconfirmed_tokens: int = 0
    lease_expiries: int = 0
    task_retries: int = 0
    model_retries: int = 0


class RunState(Struct, omit_defaults=True):
    limits: Limits
    ceiling: Amount = UNLIMITED  # its own limits, lowered to what the shared ceilings leave for it
    shared: tuple[str, ...] = ()  # the keys of those, which also give the next four fields each time it is locked
    cost_bound_by: Limit | None = None
    tokens_bound_by: Limit | None = None
    in_flight_elsewhere: Amount = Amount()
    crowded: bool = False
    budget: str | None = None  # its named one
    untotalled: dict[str, dict[str, Tally]] = {}  # by day and model
    usage: dict[str, Usage] = {}
    in_flight: Amount = Amount()  # the sum of its tasks' reservations
    renewals: dict[str, Renewal] = {}  # by task. They count as in flight too
    held: Amount = Amount()  # the sum of its tasks' hold-backs
    counts: dict[TaskStatus, int] = {}
    slots: int = 0  # in use
    delayed: int = 0  # tasks that wait for a retry time
    outage_waits: int = 0  # those of them that wait for a provider
    wait: Wait | None = None  # the latest of their waits
    replied: bool = False  # a model has
    begun: float = 0  # when it was started, or last continued
    halted: str | None = None  # why nothing more may start
    merger: str | None = None  # the task whose turn it is to merge for the whole queue
    merger_ready: bool = False  # it can be claimed, and needs no slot
    seq: int = 0
    last_event_time: float = 0
    seconds: float = 0
    ticked: float = 0  # when `seconds` was last brought up to date
    clock_gap: ClockGap | None = None  # of the machine that did so
    audience: str | None = None  # a digest of the targets of its notices, if it has any
    progressed: float = 0  # with an audience: when it last got anywhere
    stalled: bool = False  # they have been told that this was long ago
    revision: int = 0
    follows: str | None = None
    error: str | None = None

    def count(self, statuses: frozenset[TaskStatus]) -> int:
        return sum(self.counts.get(status, 0) for status in statuses)

    @property
    def unfinished(self) -> int:
        """How many tasks have not ended, the root among them."""
        return sum(self.counts.values()) - self.count(TASK_ENDED)


class TaskState(Struct, omit_defaults=True):
    batch: str | None = None
    critical: bool = False
    unmet: int = 0  # dependencies that have not succeeded
    excused: bool = False  # blocked by nothing worse than a partial task
    attempts: int = 0
    fresh: bool = True  # the next claim starts an attempt
    failures: int = 0
    lost: int = 0  # leases lost since it last made progress
    in_slot: bool = False
    job: int | None = None  # PGQueuer's, which names its present claim
    messages: int = 0
    notes: tuple[Note, ...] = ()
    told: bool = False  # a note came after its latest claim began
    usage: dict[str, Usage] = {}
    reservations: dict[str, Call] = {}  # the open ones, by id
    hold: Amount = Amount()
    max_tokens: int | None = None
    share: Amount | None = None
    share_among: int = 0  # how many subagents were unfinished when it was worked out
    locked: bool = False
    seconds: float = 0
    claimed: float = 0
    merge: Literal["queued", "judged", "resolving"] | None = None  # while it has a row in the merge queue
    overtaken: int = 0  # conflicts that cost it no attempt
    waits_for: Awaited | None = None
    wait: Wait | None = None
    reason: Reason | None = None


class TaskRow(Struct):
    name: str
    status: TaskStatus
    claim: int
    worker: str | None
    retry_at: float | None
    state: TaskState
    unreadable: str | None = None  # why `state` is only a stand-in


class RunRow(Struct):
    id: str
    session: str
    status: RunStatus
    queue: str | None
    due: float | None
    job: int | None
    state: RunState
    place: str  # as `routes.stored` gives it


def reader(kind: type[T], what: str) -> Callable[[str | bytes], T]:
    decode = msgspec.json.Decoder(kind).decode

    def read(body: str | bytes) -> T:
        try:
            return decode(body)
        except msgspec.DecodeError as error:
            fix = "If a newer Relevo wrote it, upgrade this one"
            raise UnreadableRow(f"The stored {what} cannot be read ({line(str(error))}). {fix}.") from None

    return read


read_run_state = reader(RunState, "state of the run")
read_task_state = reader(TaskState, "state of the task")
read_request = reader(Request, "request")
read_place: Callable[[str | bytes], Place] = reader(Place, "place of the run")  # type: ignore[arg-type]  # a union
read_spec = reader(TaskSpec, "task")
read_outcome = reader(Outcome, "outcome")


def or_else(read: Callable[[str], T], body: str, stand_in: S) -> T | S:
    """For showing rows: one that cannot be read must not hide the others."""
    try:
        return read(body)
    except UnreadableRow:
        return stand_in


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def packed(value: object) -> bytes:
    packer = zlib.compressobj(3, zdict=_USUAL_WORDS)  # it runs on the event loop, and the default level gains only 3%
    return packer.compress(msgspec.json.encode(value)) + packer.flush()


def decompressed(body: bytes) -> bytes:
    """Format 1 used no dictionary. A body says itself whether it needs one."""
    return zlib.decompressobj(zdict=_USUAL_WORDS).decompress(body)


def unpacked(body: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(decompressed(body), type=kind)


def event_body(event: Event) -> str:
    """Its number has a column of its own."""
    return to_json(msgspec.structs.astuple(event)[1:])


def read_event(seq: int, body: str) -> Event:
    return Event(seq, *msgspec.json.decode(body))
