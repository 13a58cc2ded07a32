"""Questions to a person. Each belongs to one tool call, and takes one answer."""

import secrets

import msgspec
from msgspec.structs import asdict, replace

from relevo.domain.approvals import meaning
from relevo.domain.errors import NotFoundError, UnreadableRow, UsageError
from relevo.domain.results import Approval, Question
from relevo.domain.runs import Claim
from relevo.domain.text import line
from relevo.ledger import graph
from relevo.ledger.rows import reader, to_json
from relevo.ledger.run_lock import fenced, locked
from relevo.ledger.store import Row, Tx

_SELECT = "SELECT id, run, task, body FROM questions"
_read = reader(Question, "question")


async def ask(tx: Tx, claim: Claim, call: str, asked: str | Approval, options: tuple[str, ...]) -> str | None:
    """The answer to this call's question, if it has come. The first time, the question is recorded."""
    async with fenced(tx, claim) as (run, task):
        sql = "SELECT answer FROM questions WHERE run = $1 AND task = $2 AND call = $3"
        if row := await tx.one(sql, claim.run, claim.task, call):
            return None if row[0] is None else msgspec.json.decode(row[0], type=str)
        question = Question("q" + secrets.token_hex(5), claim.run, claim.task, "question", str(asked), options, tx.now)
        if isinstance(asked, Approval):
            if await _is_always_allowed(tx, claim.run, asked):
                return "always"
            shown = {name: value for name, value in asdict(asked).items() if name in Question.__struct_fields__}
            question = replace(question, kind="approval", **shown)
        sql = "INSERT INTO questions (id, run, task, call, body) VALUES ($1, $2, $3, $4, $5)"
        await tx.execute(sql, question.id, claim.run, claim.task, call, to_json(question))
        run.event("asked", task, question=question.id, kind=question.kind, text=line(question.text))
        return None


async def _is_always_allowed(tx: Tx, run: str, approval: Approval) -> bool:
    rows = await tx.all("SELECT body, answer FROM questions WHERE run = $1 AND answer IS NOT NULL", run)
    given = (_read(body) for body, answer in rows if meaning(msgspec.json.decode(answer, type=str)) == "always")
    same = (each for each in given if approval.always and each.always == approval.always)
    return any(set(approval.opens) <= set(each.opens) for each in same)


async def find(tx: Tx, question_id: str) -> Question:
    row = await tx.one(f"{_SELECT} WHERE id = $1", question_id)
    if row is None:
        raise NotFoundError(f"There is no question {question_id!r}. See a run's open questions with: relevo show RUN")
    return _shown(row)


async def answer(tx: Tx, question: Question, text: str) -> None:
    async with locked(tx, question.run_id) as run:
        sql = "UPDATE questions SET answer = $2 WHERE id = $1 AND answer IS NULL RETURNING 1"
        if not await tx.one(sql, question.id, to_json(text)):
            how, fix = await _how_answered(tx, question), f"To add to it: relevo tell {run.id} TEXT"
            raise UsageError(f"Question {question.id} is already answered: {how}. {fix}")
        task = await run.task(question.task)
        run.event("answered", task, question=question.id)
        await graph.wake(run, task)


async def _how_answered(tx: Tx, question: Question) -> str:
    row = await tx.one("SELECT answer FROM questions WHERE id = $1", question.id)
    if row is None:
        return "its task has ended"
    given = msgspec.json.decode(row[0], type=str)
    if question.kind == "question":
        return repr(line(given, 100))
    return "the call was refused" if meaning(given) == "no" else "the call was approved, so it has run or is about to"


async def unanswered(tx: Tx, run: str | None = None) -> tuple[Question, ...]:
    if run is None:
        rows = await tx.all(f"{_SELECT} WHERE answer IS NULL")
    else:
        rows = await tx.all(f"{_SELECT} WHERE run = $1 AND answer IS NULL", run)
    return tuple(sorted(map(_shown, rows), key=lambda question: question.asked))


def _shown(row: Row) -> Question:
    """One that cannot be read must not hide the others, nor leave its task with no way to go on."""
    question_id, run, task, body = row
    try:
        return _read(body)
    except UnreadableRow as error:
        return Question(question_id, run, task, "question", f"{error} Or answer no.", ("no",), 0)
