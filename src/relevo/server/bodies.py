"""What requests may hold. Of a run's options, that is those whose field says `remote`."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from msgspec import Meta, Struct, defstruct, structs

from relevo.domain.errors import UsageError
from relevo.domain.options import OPTIONS, TYPES, Name
from relevo.domain.overview import Queue, Serving
from relevo.domain.plan import ROOT, TaskSpec
from relevo.domain.results import Question

REMOTE = [name for name, option in OPTIONS.items() if option.remote]
LIMITS = [name for name in REMOTE if OPTIONS[name].kind == "limit" and OPTIONS[name].resumes]


class Body(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in structs.asdict(self).items() if name in OPTIONS and value is not None}


B = TypeVar("B", bound=Body)


def _with_options(names: Collection[str]) -> Callable[[type[B]], type[B]]:
    def extended(body: type[B]) -> type[B]:
        fields = [(name, _optional(name), None) for name in names]
        made = defstruct(body.__name__, fields, bases=(body,), namespace={"__doc__": body.__doc__}, kw_only=True)
        return cast("type[B]", made)

    return extended


def _optional(name: str) -> Any:
    """An option's type in a body. One that repeats also takes a single value, and plain text is one short line."""
    shape = TYPES[name]
    plain = get_args(shape)[0]
    if OPTIONS[name].entries:
        shape = plain | get_args(plain)[0]
    elif plain == str | None:
        shape = Name
    return Annotated[shape | None, Meta(description=OPTIONS[name].help)]


@_with_options(LIMITS)
class Budget(Body, frozen=True, kw_only=True):
    """A run's totals."""


class PlannedTask(TaskSpec, frozen=True, kw_only=True):
    """One task of a plan."""

    for_each: str | list[str] | None = None


class Plan(Body, frozen=True, kw_only=True):
    """A plan in the shape of its file."""

    tasks: list[PlannedTask]


class File(Body, frozen=True, kw_only=True):
    """An image, PDF or text file. `data` is its bytes in base64, and `name` is only what the model calls it."""

    name: Name
    data: bytes


@_with_options(REMOTE)
class Start(Body, frozen=True, kw_only=True):
    """The options of `relevo run`. One that may repeat takes a list, or one string."""

    task: str = ""
    plan: list[PlannedTask] | Plan | None = None
    output_schema: dict[str, Any] | None = None
    attach: list[File] = []
    workspace: Annotated[str, Meta(pattern=r"^[^\x00]*$")] | None = None
    session: Name | None = None
    lift: list[Name] = []
    key: str | None = None


class Retry(Budget, frozen=True, kw_only=True):
    task: Name | None = None


class Cancel(Body, frozen=True, kw_only=True):
    task: Name | None = None


class Apply(Body, frozen=True, kw_only=True):
    task: Name | None = None


class Discard(Body, frozen=True, kw_only=True):
    task: Name


class Undo(Body, frozen=True, kw_only=True):
    """`all` adds what changed during long commands, which may be yours."""

    all: bool = False


class Answer(Body, frozen=True, kw_only=True):
    """One of these. `refuse` is the reason, which may be empty, and refuses whatever it says."""

    text: Annotated[str, Meta(min_length=1)] | None = None
    approve: Literal["once", "always"] | None = None
    refuse: str | None = None

    def to(self, question: Question) -> str:
        """The answer as the ledger records it."""
        if [self.text, self.approve, self.refuse].count(None) != 2:
            raise UsageError("Give exactly one of text, approve and refuse.")
        if self.text is not None:
            return self.text
        if question.kind != "approval":
            raise UsageError(f"Question {question.id} is not an approval. Answer it with text.")
        if self.approve == "always" and not question.always:
            raise UsageError('This call is asked about every time. Approve it "once".')
        if self.approve:
            return "always" if self.approve == "always" else "yes"
        return f"No. {self.refuse}".strip()


class Tell(Body, frozen=True, kw_only=True):
    text: Annotated[str, Meta(min_length=1)]
    task: Name | None = ROOT


class Login(Body, frozen=True, kw_only=True):
    token: str


class Proof(Struct):
    """Send it with the cookie, as the header `Relevo-Proof` or the parameter `proof`."""

    proof: str


class Answered(Struct):
    """`answer` is null while the question is open. `approved` is null too unless it is an approval."""

    question: Question
    answer: str | None
    approved: bool | None


class Applied(Struct):
    files: tuple[str, ...]


class Problem(Struct):
    detail: str


class Diff(Struct):
    diff: str


class Health(Struct):
    status: str


class Overview(Struct):
    """`limits` are the server's ceilings. Where one is null, a run's total may grow by its `budget_step` at a time."""

    workers: list[Serving]
    queues: list[Queue]
    workspaces: list[str]
    limits: dict[str, float | None]
    budget_step: Budget
    model: str | None
    most: dict[str, float | None]  # for a new run
