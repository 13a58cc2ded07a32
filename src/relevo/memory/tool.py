"""The `recall` tool. What a provider charges for its embeddings comes out of the run's budget."""

import asyncio
from collections.abc import Mapping, Sequence

from relevo.domain.budget import Call, Quote
from relevo.domain.errors import LedgerError, LimitReached, RelevoError, ToolError
from relevo.domain.runs import PRIVATE, Request
from relevo.domain.usage import ModelFacts, Tokens
from relevo.ledger import Store
from relevo.memory.embeddings import Embeddings, Refused, Vector
from relevo.memory.search import Hit, Memory, Reader
from relevo.models import Models
from relevo.settings import Settings
from relevo.task.budget import reserved
from relevo.task.journal import Journal
from relevo.tools.tool import Tool, tool

HITS = 5
BACKLOG = 64  # passages that one call indexes, so that it stays quick and cheap
SECONDS = 120


def recall_tool(store: Store, journal: Journal, request: Request, settings: Settings, env: Mapping[str, str]) -> Tool:
    one_at_a_time = asyncio.Lock()  # or two calls would index the same passages
    reader = Reader(request.workspace, [] if request.owner == PRIVATE else [request.owner], journal.claim.run)

    async def embed(embeddings: Embeddings, texts: Sequence[str]) -> list[Vector]:
        if embeddings.is_free:
            return (await embeddings.embed(texts))[0]
        model = embeddings.model
        facts = await Models(env, cache=settings.home).facts(model, settings.models.get(model))
        if not facts.prices and (request.cost_given or request.options.max_cost is not None):
            raise ToolError(f'{model} has no known price. Set input_price and output_price under [models."{model}"].')
        return await _embed_in_budget(journal, embeddings, facts, texts)

    @tool(read_only=True)
    async def recall(query: str) -> str:
        """Search the answers and reports of this workspace's earlier runs by meaning. They may be out of date."""
        if not query.strip():
            raise ToolError("The query is empty.")
        try:
            async with one_at_a_time, asyncio.timeout(SECONDS):
                memory = await Memory.open(store, settings, env, reader, embed)
                behind = await memory.catch_up(BACKLOG)
                hits = await memory.search(query, HITS)
        except LedgerError:
            raise
        except (RelevoError, TimeoutError) as error:
            raise ToolError(f"Memory is not available. {str(error) or f'It gave no answer in {SECONDS} s.'}") from None
        found = [await _shown(hit, journal) for hit in hits] or ["Nothing was found."]
        rest = [f"[{behind:,} older runs are not wholly indexed yet. Each call indexes more.]"] if behind else []
        return journal.safe("\n\n".join(found + rest))

    return recall


async def _embed_in_budget(
    journal: Journal, embeddings: Embeddings, facts: ModelFacts, texts: Sequence[str]
) -> list[Vector]:
    quote = Quote(Call.to(embeddings.model, facts, sum(len(text.encode()) for text in texts), 1), 1, None)
    try:
        async with reserved(journal, quote) as reservation:
            try:
                vectors, counted = await embeddings.embed(texts)
            except Refused:
                reservation.refused()
                raise
            if counted:
                reservation.used(Tokens(counted, 0), facts)
            return vectors
    except LimitReached as reached:
        raise ToolError(f"Its embeddings would pass {reached.limit}.") from None


async def _shown(hit: Hit, journal: Journal) -> str:
    text = f"## {hit.heading}\n{hit.passage}"
    if hit.passage == hit.report.strip():
        return text
    return f"{text}\n[This is one passage. Read it all with read_file: {await journal.save('recalled', hit.report)}]"
