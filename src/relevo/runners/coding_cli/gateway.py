"""The way from a program to its provider. Each call is reserved, forwarded, and settled from the passing stream."""

import asyncio
import json
import time
from contextlib import aclosing, suppress

import aiohttp
from aiohttp import web

from relevo.agent.model_calls import BILLED_RETRIES, FAILED_ROUNDS
from relevo.domain.errors import ModelError
from relevo.domain.usage import ModelFacts
from relevo.models import failures
from relevo.models.encoding import Json
from relevo.models.http import CLOSING_SECONDS, KEEP_ALIVE, Http, read_events, start_of
from relevo.models.partial_reply import PartialReply
from relevo.runners.coding_cli.forwarding import Forwarding, passed
from relevo.runners.coding_cli.incoming import Incoming
from relevo.runners.coding_cli.loopback import Halt
from relevo.runners.coding_cli.outgoing import Outgoing, Part
from relevo.runners.coding_cli.probe import probe
from relevo.runners.coding_cli.program import Done, Program
from relevo.runners.coding_cli.progress import Counted, Progress
from relevo.runners.coding_cli.quotes import facts_for, reserved_for
from relevo.task.budget import Reservation

LOGIN_TRIES = 3  # a program answers a refused login by renewing it
MOST_LOST = (1 + BILLED_RETRIES) * FAILED_ROUNDS
PATIENT_SECONDS = 60  # a longer wait holds no process
PAUSED = "Relevo has paused this task. It may be continued later."
WORTH_SAVING = 1.25  # times the count that was last saved: one for each call would fill the ledger


class Gateway:
    """One for each turn. It holds no key: the program's own passes through."""

    def __init__(self, program: Program, progress: Progress, halt: Halt, *, is_probe: bool) -> None:
        self._program, self._job, self._progress, self._halt = program, program.job, progress, halt
        self._journal, self._wire = program.job.journal, program.wire
        self._http = Http(self._job.settings.model_silence)
        self._parts: dict[bytes, Part] = {}
        self._counted = self._saved = Counted.read(self._journal.entries)
        self._refused_logins, self._is_probe = 0, is_probe
        self.open_calls = self.replies = 0
        self.was_called = False
        self.trouble: Done | None = None  # with the last call
        self.gave_up = False  # the trouble is such that the program would only try again in vain

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self.open_calls += 1
        try:
            if self._halt.cause is None and not self.gave_up:
                return await self._route(request)
        except ModelError as failure:  # before any answer, and the program may try again
            self._failed(failure)
            return _error(502, str(failure))
        except Exception as cause:  # noqa: BLE001 - the turn raises it again
            self._halt(cause)
        finally:
            self.open_calls -= 1
        return _error(self._wire.refusal_status, PAUSED)

    async def provider_answered(self) -> None:
        if self._is_probe:
            self._is_probe = False
            await self._journal.end_outage(self._program.account)

    async def aclose(self) -> None:
        await self._http.aclose()
        if self._counted is not self._saved:
            self._counted.save(self._job)

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        wire = self._wire
        if request.method == "GET" and request.path == wire.models_path:
            return await Forwarding(self._program, self._http, request).free_of_charge(None)
        if request.method != "POST" or request.path not in (wire.path, wire.count_path):
            return _error(404, "Relevo forwards only the calls that it can count.")
        try:
            outgoing = Outgoing(await request.content.read(), self._journal.secrets, self._parts, self._counted)
        except (ValueError, RecursionError) as error:
            return _error(400, f"Relevo cannot read this request: {error}")
        forwarding = Forwarding(self._program, self._http, request, outgoing.model)
        if request.path == wire.count_path:
            return await forwarding.free_of_charge(outgoing.body())
        if not (outgoing.streams and outgoing.model):
            return _error(400, "Relevo forwards only streamed calls that name a model.")
        try:
            return await self._call(forwarding, outgoing)
        finally:
            self._progress.save(self._job)
            await self._journal.flush()

    async def _call(self, forwarding: Forwarding, outgoing: Outgoing) -> web.StreamResponse:
        job, progress, upstream = self._job, self._progress, forwarding.upstream
        self.was_called = True
        job.heed_limits(progress.calls)
        progress.model = outgoing.model
        if progress.by_subscription != upstream.by_subscription:
            progress.by_subscription = upstream.by_subscription
            self._journal.event("payer", payer="subscription" if upstream.by_subscription else "key")
        facts, partial = await facts_for(job, forwarding, outgoing), self._wire.reply_type(forwarding.endpoint, None)
        is_doubtful = self._is_probe or progress.lost > BILLED_RETRIES
        if is_doubtful and (trouble := await self._try_first(forwarding, outgoing, facts)):
            self.trouble, self.gave_up = trouble, True
            return _error(self._wire.refusal_status, PAUSED)
        async with reserved_for(job, forwarding, outgoing, facts) as reservation:
            body = outgoing.body(self._wire.cap_field if upstream.takes_cap else None, reservation.call.output)
            with job.watcher.span("model", reservation.call.model, job.claim) as seen:
                try:
                    reply, ending = await self._exchange(forwarding, body, partial, reservation)
                finally:
                    self._settle(reservation, outgoing, partial, facts)
                    seen |= {"stop": partial.stop, "usage": reservation.usage, "max_output": reservation.call.output}
        if reply.prepared:
            with suppress(ConnectionError):
                await reply.write_eof(ending)
        return reply

    async def _try_first(self, forwarding: Forwarding, outgoing: Outgoing, facts: ModelFacts) -> Done | None:
        """Why the call is not worth making. Left to itself, a program would try until the budget is gone."""
        try:
            await probe(self._program, forwarding, outgoing, facts)
        except ModelError as failure:
            return Done(str(failure), "busy")
        if self._progress.lost < MOST_LOST:
            return None
        self._progress.lost = 0  # a person may yet retry it
        return Done(f"its call broke off {MOST_LOST} times, though its provider answers others", "final")

    async def _exchange(
        self, forwarding: Forwarding, body: bytes, partial: PartialReply, reservation: Reservation
    ) -> tuple[web.StreamResponse, bytes]:
        """The reply, and its last events: the call is to be settled before the program can make its next."""
        try:
            async with forwarding.send(body) as response:
                if not 200 <= response.status < 300:
                    reservation.refused()
                    return await self._refusal(forwarding, response), b""
                if "html" in response.content_type or "json" in response.content_type:
                    raise failures.not_a_stream(partial.endpoint, response.content_type, await start_of(response))
                reply = web.StreamResponse(headers=passed(response.headers))
                await reply.prepare(forwarding.request)
                await self.provider_answered()
                return reply, await self._stream(response, partial, reply, reservation)
        except ModelError as failure:
            reservation.failed(failure)
            raise

    async def _stream(
        self,
        response: aiohttp.ClientResponse,
        partial: PartialReply,
        reply: web.StreamResponse,
        reservation: Reservation,
    ) -> bytes:
        incoming, ending, data = Incoming(self._program.workspace), b"", ""
        silence, now = self._job.settings.model_silence, asyncio.get_running_loop().time
        try:
            async with asyncio.timeout(silence) as quiet, aclosing(read_events(response)) as events:
                async for data in events:
                    if not data or data == "[DONE]":
                        continue
                    partial.take(data)
                    frames = b"".join(map(_frame, incoming.passed(json.loads(data))))
                    if partial.is_writing_unseen or not KEEP_ALIVE.match(data):
                        quiet.reschedule(now() + (CLOSING_SECONDS if partial.stop else silence))
                    if partial.stop:
                        ending += frames
                    else:
                        await reply.write(frames)
        except ModelError as failure:  # the provider's own error event, which may tell the program to compact
            reservation.failed(failure)
            self._failed(failure)
            return _error_frame(data) or _frame(self._wire.broke_off(str(failure)))
        except (OSError, aiohttp.ClientError):
            pass  # the partial reply says how far it came
        if partial.stop:
            return ending
        self._failed(broken := failures.broken(partial.endpoint, "the stream ended with no finish reason"))
        return _frame(self._wire.broke_off(str(broken)))

    def _settle(self, reservation: Reservation, outgoing: Outgoing, partial: PartialReply, facts: ModelFacts) -> None:
        if reservation.usage is None:
            return
        self._progress.calls += 1
        is_busy = self.trouble is not None and self.trouble.trouble == "busy"  # which is no fault of this request's
        self._progress.lost = 0 if partial.stop else min(self._progress.lost + 1, MOST_LOST - is_busy)
        if partial.tokens:
            if partial.stop:
                reservation.used(partial.tokens, facts)
            else:
                reservation.broke_off(partial.tokens)
            self._counted = outgoing.counted(partial.tokens)
            if partial.tokens.input > self._saved.tokens.input * WORTH_SAVING:
                self._saved = self._counted
                self._saved.save(self._job)
        if partial.stop:
            is_cut = partial.stop == "cut" and reservation.call.output < facts.max_output
            self.replies, self._refused_logins = self.replies + 1, 0
            self.trouble = Done("its reply was cut at the cap that the budget allows", "cut") if is_cut else None

    async def _refusal(self, forwarding: Forwarding, response: aiohttp.ClientResponse) -> web.Response:
        """The program hears it as it was said, since it knows how to compact and how to renew a login."""
        body = await start_of(response)
        self._failed(failures.refusal(forwarding.endpoint, response.status, response.headers, body))
        if resets := self._program.limit_resets(response.headers, body):
            self.trouble, self.gave_up = Done("its subscription has reached its limit", "busy", resets), True
        elif response.status == 401:
            self._refused_logins += 1
            self.gave_up = self._refused_logins >= LOGIN_TRIES
        if self.gave_up:
            return _error(self._wire.refusal_status, PAUSED)
        return web.Response(status=response.status, headers=passed(response.headers), body=body.encode())

    def _failed(self, failure: ModelError) -> None:
        if failure.kind != "transient":
            self.gave_up = failure.kind == "account"
            self.trouble = Done(str(failure), "account" if self.gave_up else "final")
        elif (seconds := failure.retry_after or 0) > PATIENT_SECONDS:
            self.trouble, self.gave_up = Done(str(failure), "busy", time.time() + seconds), True
        else:
            self.trouble = Done(str(failure), "busy" if failure.is_general else "passing")


def _frame(event: Json) -> bytes:
    return f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n".encode()


def _error_frame(data: str) -> bytes | None:
    with suppress(ValueError, RecursionError):
        match event := json.loads(data):
            case {"type": "error" | "response.failed"}:
                return _frame(event)
    return None


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"type": "error", "error": {"type": "relevo", "message": message}}, status=status)
