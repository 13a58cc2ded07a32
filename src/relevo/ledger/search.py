"""Listing runs, and finding them by their words. Those are kept apart, so that a search reads little."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from itertools import product

from relevo.domain.overview import Wanted
from relevo.domain.results import Result
from relevo.ledger import views
from relevo.ledger.store import Row, Tx

MOST_CHARACTERS = 1000
MOST_TERMS = 8
LONGEST_TERM = 10_000  # no run has such a word, and SQLite refuses a pattern of 50,000 bytes


def words_of(run: str, branch: str | None, text: str, tasks: Iterable[str]) -> str:
    """Folded here, since neither store folds the case of letters beyond ASCII."""
    parts = run, branch or "", text[:MOST_CHARACTERS], " ".join(tasks)[:MOST_CHARACTERS]
    return " ".join(" ".join(parts).casefold().split())


async def add(tx: Tx, run: str, workspace: str | None, words: str) -> None:
    sql = "INSERT INTO run_words (run, workspace, created, words) VALUES ($1, $2, $3, $4)"
    await tx.execute(sql, run, workspace, tx.now, words)


async def results(
    tx: Tx,
    wanted: Wanted,
    limit: int,
    before: str | None = None,
    workspaces: Collection[str | None] | None = None,
    shown: Callable[[Tx, str], Awaitable[Result]] = views.result,
) -> list[Result]:
    """The runs of these workspaces, or of all, newest first from just after the run `before`."""
    last = await tx.one("SELECT created, id FROM runs WHERE id = $1", before) if before else None
    found: list[Row] = []
    if workspaces is None and not (wanted.words.split() or wanted.statuses):
        found += await _newest(tx, wanted, limit, last, {})
    else:  # an index has each workspace's runs of each status in order, however rare they are
        statuses = wanted.statuses if not _reads_words_first(wanted) else ()
        places = await _workspaces(tx) if workspaces is None else workspaces
        for workspace, status in product(places, statuses or [None]):
            key = {"workspace": workspace} | ({"status": status} if status else {})
            found += await _newest(tx, wanted, limit, last, key)
    return [await shown(tx, run) for _, run in sorted(found, key=tuple, reverse=True)[:limit]]


def _reads_words_first(wanted: Wanted) -> bool:
    """Most runs are complete. Any other status narrows a search more quickly than its words do."""
    return bool(wanted.words.split()) and not wanted.dead and (not wanted.statuses or "complete" in wanted.statuses)


async def _newest(tx: Tx, wanted: Wanted, limit: int, last: Row | None, key: dict[str, str | None]) -> Sequence[Row]:
    """When each was created, with its id. `key` gives the first columns of the index to go through."""
    values: list[object] = []

    def given(value: object) -> str:
        values.append(value)
        return f"${len(values)}"

    if _reads_words_first(wanted):
        tables, words = "run_words a JOIN runs r ON r.id = a.run", "words"
        where = [f"status IN ({', '.join(map(given, wanted.statuses))})"] if wanted.statuses else []
    else:
        tables, words, where = "runs a", "(SELECT words FROM run_words WHERE run = id)", []
    for column, value in key.items():
        where.append(f"a.{column} IS NULL" if value is None else f"a.{column} = {given(value)}")
    where.append(f"a.created >= {given(wanted.since)}")
    if last:
        where.append(f"a.created <= {given(last[0])} AND (a.created < {given(last[0])} OR id < {given(last[1])})")
    if wanted.dead:  # they are few, and SQLite keeps the order of a cross join
        tables = f"(SELECT DISTINCT run FROM tasks WHERE status = 'failed') dead CROSS JOIN {tables}"
        where.append("id = dead.run")
    for term in wanted.words.casefold().split()[:MOST_TERMS]:
        escaped = term[:LONGEST_TERM].replace("!", "!!").replace("%", "!%").replace("_", "!_")
        where.append(f"{words} LIKE {given(f'%{escaped}%')} ESCAPE '!'")
    order = ", ".join(f"{column} DESC" for column in (*(f"a.{each}" for each in key), "a.created", "id"))
    sql = f"SELECT a.created, id FROM {tables} WHERE {' AND '.join(where)} ORDER BY {order} LIMIT {given(limit)}"
    # All at once: after its first row, SQLite would go on with a long search in the event loop.
    return await tx.all(f"WITH found AS MATERIALIZED ({sql}) SELECT * FROM found", *values)


async def _workspaces(tx: Tx) -> list[str | None]:
    """Each that has a run, and None. DISTINCT would read every run."""
    rows = await tx.all(
        "WITH RECURSIVE known(name) AS (SELECT MIN(workspace) FROM runs UNION ALL"
        " SELECT (SELECT MIN(workspace) FROM runs WHERE workspace > name) FROM known WHERE name IS NOT NULL)"
        " SELECT name FROM known"
    )
    return [name for (name,) in rows]
