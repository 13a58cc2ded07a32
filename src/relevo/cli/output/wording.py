"""Figures, limits and events in words."""

import shlex
from collections.abc import Mapping

from relevo.cli.output.printing import exact
from relevo.domain.flows import Narrowing
from relevo.domain.options import Limits, flag
from relevo.domain.outages import moment
from relevo.domain.results import Event, Result
from relevo.domain.text import line
from relevo.domain.usage import Usage


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{seconds:.1f}s" if seconds < 10 else f"{rest}s"
    large, small = (f"{minutes // 60}h", f"{minutes % 60}m") if minutes >= 60 else (f"{minutes}m", f"{rest}s")
    return large if small.startswith("0") else f"{large} {small}"


def waiting(until: float, reason: str) -> str:
    return f"waiting until {moment(until)}: {reason}"


def spend(usage: Usage, max_cost: float | None = None, max_tokens: int | None = None) -> str:
    """Such as `$0.12 of $5.00, 48,200 tokens`."""
    tokens = f"{usage.total_tokens:,}{'' if max_tokens is None else f' of {max_tokens:,}'} tokens"
    if usage.cost_usd is None or not (usage.model_calls or max_cost is not None):
        return tokens
    return f"{money(usage.cost_usd)}{'' if max_cost is None else f' of {money(max_cost)}'}, {tokens}"


def bill(usage: Usage, max_cost: float | None = None, max_tokens: int | None = None) -> str:
    if not usage.model_calls:
        return "no model calls"
    doubt = f" ({usage.unconfirmed_tokens:,} unconfirmed)" if usage.unconfirmed_tokens else ""
    price = ", cost unknown" if usage.cost_usd is None else ""
    return f"{spend(usage, max_cost, max_tokens)}{doubt}, {count(usage.model_calls, 'call')}{price}"


def models(result: Result) -> str:
    named = [result.model] if result.model else []
    if result.subagent_models and list(result.subagent_models) != named:
        named.append(f"subagents on {', then '.join(result.subagent_models)}")
    return "; ".join(named)


def limits(given: Limits) -> str:
    cost = [] if given.max_cost is None else [money(given.max_cost)]
    tokens = [] if given.max_tokens is None else [count(given.max_tokens, "token")]
    return ", ".join([*cost, *tokens, duration(given.timeout), f"{count(given.concurrency, 'task')} at once"])


def flags(options: Mapping[str, object]) -> str:
    """The options as they are typed."""
    words = []
    for name, value in options.items():
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag(name)] if each is True else [flag(name), shlex.quote(line(str(each), 80))]
    return " ".join(words)


def terms(result: Result) -> str:
    """The models and limits in force."""
    return "; ".join(filter(None, [models(result), f"up to {limits(result.limits)}"]))


def flows(narrowing: Narrowing) -> list[str]:
    names = ", ".join(dict.fromkeys(step.rpartition("#")[0] for step in narrowing.steps))
    commands = [f"A flow checks the result with: {exact(gate.command)}" for gate in narrowing.gates if gate.command]
    return [f"Flows: {names}", *commands] if names else commands


def details(event: Event) -> str:
    detail = event.detail
    match event.type:
        case "model-call":
            cost = "" if detail.get("cost_usd") is None else f", {money(detail['cost_usd'])}"
            return f"{detail['model']}: {detail['input_tokens']:,} in, {detail['output_tokens']:,} out{cost}"
        case "tool":
            return line(f"{detail['tool']} {detail.get('subject', '')}")
        case "tool-result" if "ms" in detail:
            return f"{detail['tool']}: {detail['status']} in {detail['ms']:,} ms"
        case "waiting" if "until" in detail:
            return line(f"until {moment(detail['until'])}: {detail['reason']}", 400)
    told = ("reason", "error", "text")
    parts = [f"{key} {value}" for key, value in detail.items() if key not in told]
    return line(", ".join([*parts, *(str(detail[key]) for key in told if key in detail)]), 400)
