"""Finding runs by their words. These are kept apart from the request, so that a search reads little."""

from collections.abc import Iterable

from relevo.ledger.store import Tx

MOST_CHARACTERS = 1000
MOST_TERMS = 8


def words_of(run: str, branch: str | None, text: str, tasks: Iterable[str]) -> str:
    """Folded here, since neither store folds the case of letters beyond ASCII."""
    parts = run, branch or "", text[:MOST_CHARACTERS], " ".join(tasks)[:MOST_CHARACTERS]
    return " ".join(" ".join(parts).casefold().split())


async def add(tx: Tx, run: str, workspace: str | None, words: str) -> None:
    sql = "INSERT INTO run_words (run, workspace, created, words) VALUES ($1, $2, $3, $4)"
    await tx.execute(sql, run, workspace, tx.now, words)


def patterns(text: str) -> list[str]:
    """One for each word, for `LIKE … ESCAPE '!'`."""
    terms = text.casefold().split()[:MOST_TERMS]
    return [f"%{term.replace('!', '!!').replace('%', '!%').replace('_', '!_')}%" for term in terms]
