"""What a run may spend, and on what: its models with their prices, its ceiling, and the root's hold-back."""

from msgspec.structs import replace

from relevo.agent import last_call
from relevo.domain.budget import Call
from relevo.domain.errors import UsageError
from relevo.domain.messages import User
from relevo.domain.options import DEFAULT_COST, DEFAULT_TOKENS, Options
from relevo.domain.plan import OWN_AGENT, ROOT
from relevo.domain.runs import Request
from relevo.engine.runtime import Runtime
from relevo.flows import narrowed
from relevo.ledger import budget, sessions, transcripts
from relevo.ledger.store import Tx
from relevo.settings.tool_names import covers
from relevo.task.briefing import REPORT_TOKENS
from relevo.task.site import Site


async def with_models(runtime: Runtime, site: Site, request: Request) -> Request:
    """Choose the models, see that they can be called, and look up their windows and prices."""
    models, options = runtime.models, request.options
    rootless = options.subagent_model[-1] if options.subagent_model and not request.has_root_agent else None
    model = options.model or rootless or models.default_model()
    await models.check(model)
    reading = options.subagent_model or ((model,) if request.maps else ()) or models.chain(model, writes=False)
    writing = options.subagent_model or models.chain(model, writes=True)
    of_roles = [role.model for role in site.roles.values() if role.model and role.agent in (None, OWN_AGENT)]
    facts = {}
    for name in dict.fromkeys([model, *reading, *writing, *request.task_models, *of_roles]):
        if name not in of_roles:
            await models.check(name)
        facts[name] = await models.facts(name, site.settings.models.get(name))
    options = replace(options, model=model)
    return replace(request, options=options, facts=facts, reading_chain=reading, writing_chain=writing)


def with_budget(runtime: Runtime, site: Site, request: Request, *, must_exist: bool = False) -> Request:
    """The request with this process's terms for its named budget. A name that ends in `*` stands for many budgets.

    With none, the ledger's terms stand: those that the run began with may have been lowered since.
    """
    if (name := request.options.budget) is None:
        return request
    known = {**site.settings.budgets, **runtime.budgets}
    patterns = sorted((each for each in known if covers(each, name)), key=lambda each: (each == name, len(each)))
    if not patterns and must_exist:
        fix = f"Choose from: {', '.join(known)}" if known else f'Add [budgets."{name}"] with a max_cost to config.toml.'
        raise UsageError(f"There is no budget named {name!r}. {fix}")
    return replace(request, budget=known[patterns[-1]] if patterns else None)


def limited(request: Request) -> Request:
    """The request with a ceiling on all that it can spend: money where prices are known, and otherwise tokens."""
    options, priced = request.options, [bool(facts.prices) for facts in request.facts.values()]
    given = narrowed(options, request.narrowing)
    costs = given.max_cost, options.session_max_cost, request.budget and request.budget.max_cost
    if cost_given := any(cost is not None for cost in costs):
        need_prices(request)
    if options.max_cost is None and (any(priced) or not priced):
        options = replace(options, max_cost=DEFAULT_COST)
    if options.max_tokens is None and not all(priced):
        options = replace(options, max_tokens=DEFAULT_TOKENS)
    return replace(request, options=narrowed(options, request.narrowing), cost_given=cost_given)


def need_prices(request: Request) -> None:
    for model, facts in request.facts.items():
        if not facts.prices:
            raise UsageError(
                f"A cost limit needs the price of {model}, which is unknown. Set input_price and output_price (USD per"
                f' million tokens) under [models."{model}"] in config.toml, or use --max-tokens.'
            )


async def in_session(runtime: Runtime, request: Request, session: str) -> Request:
    """A cost limit that an earlier run gave the session binds this one too."""
    if not await runtime.store.read(sessions.has_cost_limit, session):
        return request
    need_prices(request)
    return replace(request, cost_given=True)


async def default_limits(runtime: Runtime, site: Site) -> Options:
    """What a run would be held to, before any flow. UsageError if it could not start."""
    options = site.settings.options
    request = Request(text="", workspace=None, options=options, has_root_agent=options.agent in (None, OWN_AGENT))
    return limited(await with_models(runtime, site, request) if request.has_root_agent else request).options


async def hold_for_root(tx: Tx, run: str, request: Request) -> None:
    if request.has_root_agent and (model := request.options.model):
        entries = await transcripts.read(tx, run, ROOT)
        if not entries and (previous := await sessions.previous_run(tx, run)):
            entries = [*await transcripts.read(tx, previous, ROOT), User(request.text)]
        answer = last_call.hold_for_root(request, entries)
        await budget.hold_for_root(tx, run, answer, Call.to(model, request.facts[model], REPORT_TOKENS, 0).amount)
