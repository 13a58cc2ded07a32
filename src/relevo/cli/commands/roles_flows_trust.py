"""`relevo roles`, `flows` and `trust`."""

from argparse import Namespace

import msgspec

from relevo.api import Relevo
from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.output.tables import facts, table
from relevo.cli.startup import here
from relevo.domain.errors import UsageError
from relevo.domain.flows import Narrowing
from relevo.domain.roles import Role
from relevo.domain.text import line


async def roles(arguments: Namespace) -> int:
    async with here(arguments) as relevo:
        found = {role.name: role for role in relevo.roles()}
    chosen = found.get(arguments.name.lower()) if arguments.name else None
    if arguments.name and chosen is None:
        raise UsageError(f"There is no role {arguments.name!r}. Choose from: {', '.join(found)}")
    if arguments.json:
        say_json(chosen or list(found.values()))
    elif chosen:
        say(_role(chosen))
    else:
        rows = [(name, role.access, _origin(role.source), line(role.description, 120)) for name, role in found.items()]
        say(table(("ROLE", "ACCESS", "FROM", "DOES"), rows))
    return 0


async def flows(arguments: Namespace) -> int:
    async with here(arguments) as relevo:
        found = relevo.flows()
        tried = arguments.text or arguments.flow
        merged = relevo.narrowing(arguments.text, arguments.flow) if tried else None
    if arguments.json:
        say_json(found if merged is None else msgspec.structs.asdict(merged))
    elif merged is not None:
        say(_narrowing(merged))
    else:
        rows = [(flow.name, _origin(flow.source), flow.triggers, flow.description) for flow in found]
        say(table(("FLOW", "FROM", "SELECTED", "DOES"), rows))
    return 0


async def trust(arguments: Namespace) -> int:
    allowed = []
    if arguments.revoke:
        Relevo.distrust(arguments.folder)
    else:
        allowed = Relevo.trust(arguments.folder)
    if arguments.json:
        say_json({"trusted": not arguments.revoke, "allows": allowed})
    elif arguments.revoke:
        say("This workspace is not trusted: its settings and roles can only narrow a run.")
    elif allowed:
        say("\n  ".join(["This workspace is trusted with these, until they change:", *allowed]))
        warn("To take that back: relevo trust --revoke")
    else:
        say("This workspace has no setting or role that needs trust.")
    return 0


def _origin(source: str) -> str:
    return (
        ""
        if source == "built-in"
        else "workspace"
        if "/.relevo/" in source or "/.claude/" in source.lower()
        else "user"
    )


def _role(role: Role) -> str:
    head: dict[str, object] = {
        "Role": role.name,
        "Does": role.description,
        "From": role.source,
        "Access": role.access,
        "Tools": ", ".join(role.tools),
        "Commands": ", ".join(role.commands or ()),
        "Keywords": ", ".join(role.keywords),
        "Model": role.model or role.model_family,
        "Agent": role.agent,
        "Max tokens": role.max_tokens,
        "Max turns": role.max_turns,
    }
    return f"{facts(head)}\n\n{role.prompt.strip()}"


def _narrowing(merged: Narrowing) -> str:
    if merged == Narrowing():
        return "No flow matches this request."
    gates = [f"{kind} {value}" for gate in merged.gates for kind, value in msgspec.to_builtins(gate).items()]
    head: dict[str, object] = {
        "Steps": ", ".join(merged.steps) or "none",
        "Tools": "as usual" if merged.tools is None else ", ".join(merged.tools) or "none",
        "Limits": ", ".join(f"{name} {value:,.10g}" for name, value in merged.limits.items()),
        "Gates": "; ".join(gates),
    }
    return "\n\n".join([facts(head), *merged.instructions])
