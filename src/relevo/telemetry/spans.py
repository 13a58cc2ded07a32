"""Runs, attempts, model calls and tool calls as spans, in OpenTelemetry's GenAI conventions."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec
from opentelemetry import trace

from relevo.domain.errors import LeaseLost, LedgerError, ModelError, NotFoundError, Pending, Stopping
from relevo.domain.messages import ToolCall
from relevo.domain.plan import ROOT
from relevo.domain.runs import Claim, Outcome
from relevo.domain.text import clean, start
from relevo.domain.usage import Usage
from relevo.domain.watcher import SpanKind, Watcher
from relevo.ledger import Store, overview, traces
from relevo.telemetry.export import Attributes, Exporter, derived, describe, finish

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MOST_CAPTURED_BYTES = 16_000
_PROVIDERS = {"gemini": "gcp.gemini", "openai-responses": "openai", "bedrock": "aws.bedrock", "mistral": "mistral_ai"}
_STOPS = {"end": "stop", "cut": "length", "refused": "content_filter"}


class Telemetry(Watcher):
    def __init__(self, env: Mapping[str, str], store: Store) -> None:
        self._store, self._exporter = store, Exporter(env)
        self._captures = env.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")

    @contextmanager
    def span(self, kind: SpanKind, name: str, claim: Claim) -> Iterator[dict[str, object]]:
        span, seen, error_type = self._start(kind, name, claim), dict[str, object](), None
        try:
            yield seen
        except (Pending, Stopping, LeaseLost, asyncio.CancelledError) as halt:
            span.set_attribute("relevo.status", "waiting" if isinstance(halt, Pending) else "stopped")
            raise
        except Exception as error:  # only its type is told: its words may hold a prompt or a secret
            error_type = "ModelError" if isinstance(error, ModelError) else type(error).__name__
            raise
        finally:
            describe(span, self._learned(claim, seen))
            if isinstance(outcome := seen.get("outcome"), Outcome) and outcome.status == "failed":
                finish(span, "failed", outcome.error if self._captures else None)
            else:
                finish(span, error_type)

    async def changed(self, run: str) -> None:
        with suppress(LedgerError, NotFoundError):  # a trace is not worth failing for
            end = await self._store.read(traces.ended, run)
            if end and (previous := await self._store.write(traces.take_turn, run, end)) is not None:
                await self._tell_end(run, previous, end)

    async def aclose(self) -> None:
        await self._exporter.close()

    def _start(self, kind: SpanKind, name: str, claim: Claim) -> trace.Span:
        run, role = claim.run, claim.spec.role or (ROOT if claim.task == ROOT else "command")
        attempt, begin = derived(run, claim.task, claim.number), self._exporter.start
        common: Attributes = {**_of_attempt(run, claim.task, claim.attempt, claim.worker), "relevo.role": role}
        if kind == "task":
            agent = {**_operation("invoke_agent"), "gen_ai.agent.name": role, "relevo.agent": claim.spec.agent}
            return begin(run, f"invoke_agent {role}", {**common, **agent}, parent=derived(run, "run"), id=attempt)
        if kind == "tool":
            tool = {**_operation("execute_tool"), "gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
            return begin(run, f"execute_tool {name}", {**common, **tool}, parent=attempt)
        provider, _, model = name.removeprefix("litellm/").partition("/")
        chat = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model}
        attributes = {**common, **_operation("chat"), **chat}
        return begin(run, f"chat {model}", attributes, parent=attempt, kind=trace.SpanKind.CLIENT)

    def _learned(self, claim: Claim, seen: Mapping[str, object]) -> Attributes:
        match seen:
            case {"outcome": Outcome() as outcome}:
                said = self._exchange(claim.spec.command or claim.spec.objective, outcome.report)
                return {"relevo.status": outcome.status, **said}
            case {"call": ToolCall() as call}:
                return {"gen_ai.tool.call.id": call.id, "gen_ai.tool.call.arguments": self._captured(call.arguments)}
            case {"usage": Usage() as usage, "max_output": int(cap)}:
                stop = seen.get("stop")
                return {
                    "gen_ai.request.max_tokens": cap,
                    "gen_ai.response.finish_reasons": (_STOPS.get(stop, stop),) if isinstance(stop, str) else None,
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                    "relevo.unconfirmed_tokens": usage.unconfirmed_tokens or None,
                    "relevo.cost_usd": usage.cost_usd,
                }
        return {}

    async def _tell_end(self, run: str, previous: float, end: float) -> None:
        """The run's span. One that goes on after an end gets a span under it for each later end."""
        result, root = await self._store.read(overview.brief, run), derived(run, "run")
        for lost in await self._store.read(traces.lost_attempts, run, previous):
            event = lost.claimed  # its worker could not send the span, but may have sent those under it
            about = _of_attempt(run, event.task, event.detail.get("attempt"), event.worker)
            attributes, id = {**about, **_operation("invoke_agent")}, derived(run, event.task, lost.claim)
            span = self._exporter.start(run, "invoke_agent", attributes, parent=root, id=id, at=event.time)
            finish(span, "lease-expired", at=lost.expired)
        attributes = {
            **_operation("invoke_workflow"),
            "gen_ai.workflow.name": "relevo",
            "gen_ai.conversation.id": result.session_id,
            "relevo.run": run,
            "relevo.status": result.status,
            "relevo.total.input_tokens": result.usage.input_tokens,  # not under gen_ai, which backends would add again
            "relevo.total.output_tokens": result.usage.output_tokens,
            "relevo.total.cost_usd": result.usage.cost_usd,
            **self._exchange(result.request, ""),
        }
        parent, own = (root, None) if previous else (None, root)
        began = previous or result.created
        span = self._exporter.start(run, "invoke_workflow relevo", attributes, parent=parent, id=own, at=began)
        finish(span, result.status if result.status in ("failed", "aborted") else None, at=end)

    def _exchange(self, asked: str, answered: str) -> Attributes:
        def messages(role: str, text: str, **more: str) -> str | None:
            parts = [{"type": "text", "content": content}] if (content := self._captured(text)) else None
            return msgspec.json.encode([{"role": role, "parts": parts, **more}]).decode() if parts else None

        answer = messages("assistant", answered, finish_reason="stop")
        return {"gen_ai.input.messages": messages("user", asked), "gen_ai.output.messages": answer}

    def _captured(self, text: str) -> str | None:
        return start(clean(text), MOST_CAPTURED_BYTES) if self._captures else None


def _operation(name: str) -> Attributes:
    return {"gen_ai.operation.name": name}


def _of_attempt(run: str, task: str | None, attempt: int | None, worker: str | None) -> Attributes:
    return {"relevo.run": run, "relevo.task": task, "relevo.attempt": attempt, "relevo.worker": worker}
