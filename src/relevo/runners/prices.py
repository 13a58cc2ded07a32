"""Pricing a model that a runner names only when it calls it."""

from relevo.domain.errors import UsageError
from relevo.domain.usage import ModelFacts
from relevo.task.job import Job


async def facts_of(job: Job, model: str) -> ModelFacts:
    return await job.models.facts(model, job.settings.models.get(model))


def refuse_unpriced(job: Job, model: str) -> None:
    """Call it when tokens have no price: a cost limit that the user set would not hold."""
    if job.request.cost_given:
        raise UsageError(
            f"The cost limit cannot be held, because the price of {model} is unknown. Set input_price and"
            f' output_price (USD per million tokens) under [models."{model}"] in config.toml, or use --max-tokens.'
        )
