"""Trying a program's provider with a few words, since a lost call is charged for the whole conversation."""

import asyncio
from contextlib import aclosing

from relevo.agent.probes import PROBE, PROBE_OUTPUT
from relevo.domain.errors import ModelError
from relevo.domain.usage import ModelFacts
from relevo.models.encoding import dump
from relevo.models.http import read_events
from relevo.models.partial_reply import PartialReply
from relevo.runners.coding_cli.forwarding import Forwarding
from relevo.runners.coding_cli.outgoing import Outgoing
from relevo.runners.coding_cli.program import Program
from relevo.runners.coding_cli.progress import Counted
from relevo.runners.coding_cli.quotes import reserved_for


async def probe(program: Program, forwarding: Forwarding, call: Outgoing, facts: ModelFacts) -> None:
    """Raise ModelError if this call is lost too. A refusal is free, so the program's own call may as well hear it."""
    job, wire = program.job, program.wire
    fields = call.envelope | {wire.history_field: [{"role": "user", "content": PROBE}]}
    fields |= {wire.cap_field: PROBE_OUTPUT} if forwarding.upstream.takes_cap else {}
    outgoing = Outgoing(dump(fields), job.journal.secrets, {}, Counted())
    partial = wire.reply_type(forwarding.endpoint, None)
    async with reserved_for(job, forwarding, outgoing, facts) as reservation:
        try:
            if not await _is_served(forwarding, outgoing.body(), partial, job.settings.model_silence):
                reservation.refused()
            elif tokens := partial.reply().tokens:
                reservation.used(tokens, facts)
        except ModelError as failure:
            reservation.failed(failure)
            if failure.billed and failure.kind == "transient":
                raise


async def _is_served(forwarding: Forwarding, body: bytes, partial: PartialReply, seconds: float) -> bool:
    async with forwarding.send(body) as response, asyncio.timeout(seconds), aclosing(read_events(response)) as events:
        if not 200 <= response.status < 300:
            return False
        async for data in events:
            if data and data != "[DONE]":
                partial.take(data)
            if partial.stop:
                break
    return True
