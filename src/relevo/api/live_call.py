"""One tiny call with a root's real prompt and tools, which shows whether the provider takes them."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from relevo.api.client import Relevo
from relevo.domain.errors import RelevoError
from relevo.domain.messages import ToolSpec, User
from relevo.domain.usage import Usage
from relevo.ledger import totals
from relevo.models import Conversation, Models
from relevo.settings import Settings
from relevo.testing import ScriptedModel

ASKED = "This is a check of the connection. Call no tool, and answer only: OK"
MOST_OUTPUT = 256
SILENCE_SECONDS = 60


class _Listener(ScriptedModel):
    system, tools = "", list[ToolSpec]()

    def open(self, model: str, system: str, tools: Sequence[ToolSpec], **options: object) -> Conversation:
        if tools:
            self.system, self.tools = system, list(tools)
        return super().open(model, system, tools)


async def live_call(relevo: Relevo) -> str:
    """What the call used and cost, which the open `relevo` counts. It is made once, and no tool is run."""
    settings, workspace, env = relevo.settings, relevo.workspace, relevo.env
    async with aclosing(Models(env, silence=SILENCE_SECONDS)) as models:
        model = settings.options.model or models.default_model()
        await models.check(model)
        facts = await models.facts(model, given := settings.models.get(model))
        system, tools = await _opening(env)
        tools += await _of_servers(settings, workspace, env)
        effort = settings.options.effort
        conversation = models.open(model, system, tools, given=given, prices=facts.prices, effort=effort)
        conversation.add(User(ASKED))
        tokens = (await conversation.send(min(MOST_OUTPUT, facts.max_output))).tokens
    answered = f"{model} answered a call with {len(tools)} tools"
    if tokens is None:
        return f"{answered}, but gave no token count. Runs are charged the most that each call could cost."
    cost = facts.cost(tokens)
    await relevo.runtime.store.write(totals.add_call, str(workspace or ""), model, Usage.of(tokens, cost))
    price = "at an unknown price" if cost is None else f"for ${cost:.4f}"
    return f"{answered}: {tokens.input:,} tokens in and {tokens.output:,} out, {price}."


async def _opening(env: Mapping[str, str]) -> tuple[str, list[ToolSpec]]:
    """Heard from a run in an empty folder, with a ledger of its own."""
    listener = _Listener(["OK"])
    with TemporaryDirectory(prefix="relevo-", ignore_cleanup_errors=True) as folder:
        (workspace := Path(folder, "workspace")).mkdir()
        bare = {"PATH": env.get("PATH", ""), "HOME": folder, "RELEVO_HOME": str(Path(folder, "relevo"))}
        async with Relevo(workspace=workspace, env=bare, model=listener) as relevo:
            await relevo.run(ASKED)
    if not listener.tools:
        raise RelevoError("A run could not be started, so no call was made. Mend what is broken above.")
    return listener.system, listener.tools


async def _of_servers(settings: Settings, workspace: Path | None, env: Mapping[str, str]) -> list[ToolSpec]:
    if not settings.mcp:
        return []
    from relevo.tools.mcp import McpServers

    async with aclosing(McpServers(settings.mcp, env, workspace)) as servers:
        tools, _ = await servers.tools(settings.mcp)
    return [tool.spec for tool in tools.values()]
