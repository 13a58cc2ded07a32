"""Choosing a role for a task that names none."""

import re
from collections.abc import Mapping

from relevo.domain.keywords import spaced
from relevo.domain.roles import Role

_DEFAULT = "researcher"
_GENERALISTS = (_DEFAULT, "developer")
_SIDE_JOBS = ("tester", "docs")  # they leave the product's code alone
_CLAUSE_END = re.compile(r"[,;\n]|\.\s|\b(?:with|and|plus|including|then)\b", re.IGNORECASE)


def route(objective: str, roles: Mapping[str, Role]) -> Role:
    """The role with most keywords in the objective. A tie goes to a specialist, then to the earliest keyword."""
    found = _places(objective, roles)
    # "Add an export, with tests" asks for a feature: its tests and its docs are only parts of that.
    clauses = (_places(clause, roles) for clause in _CLAUSE_END.split(objective))
    main = next(filter(None, clauses), found)
    candidates = [roles[name] for name in found if name in main or name not in _SIDE_JOBS]
    # The opening word says whether to change things: "Review the database schema" must not reach a writer.
    opening = {role.access for role in candidates if 0 in found[role.name]}
    if opening:
        access = "read" if "read" in opening else "write"
        candidates = [role for role in candidates if role.access == access]
    if not candidates:
        readers = [role for role in roles.values() if role.access == "read"]
        return next((role for role in readers if role.name == _DEFAULT), readers[0] if readers else roles[_DEFAULT])
    return min(candidates, key=lambda role: (-len(found[role.name]), role.name in _GENERALISTS, min(found[role.name])))


def _places(words: str, roles: Mapping[str, Role]) -> dict[str, list[int]]:
    """Where each role's keywords stand, for the roles that have one there."""
    text = spaced(words).removeprefix(" please")
    found = {
        name: [at for word in role.keywords if (at := text.find(spaced(word))) >= 0] for name, role in roles.items()
    }
    return {name: places for name, places in found.items() if places}
