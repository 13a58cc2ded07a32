"""`relevo cost`."""

from argparse import Namespace

from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.output.tables import table
from relevo.cli.startup import anywhere
from relevo.domain.spending import Spend


async def cost(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        found = await relevo.cost(arguments.by, arguments.since)
    if arguments.json:
        say_json(found)
    elif not found:
        warn("Nothing was spent.")
    else:
        costs = [each.cost_usd for each in found if each.cost_usd is not None]
        tokens, unpriced = sum(each.total_tokens for each in found), sum(each.unpriced_tokens for each in found)
        total = [Spend("total", sum(costs) if costs else None, tokens, unpriced)] if len(found) > 1 else []
        say(table((arguments.by.upper(), "COST", "TOKENS", "UNPRICED"), map(_row, found + total), cut=False))
    return 0


def _row(spend: Spend) -> tuple[str, ...]:
    money = "unknown" if spend.cost_usd is None else f"${spend.cost_usd:,.4f}"
    return (
        spend.key or "(none)",
        money,
        f"{spend.total_tokens:,}",
        f"{spend.unpriced_tokens:,}" * bool(spend.unpriced_tokens),
    )
