"""The roles of subagents: one Markdown file each, here, in the user's folder or in the workspace."""

from relevo.agent.roles.loading import ignored_roles, load_roles
from relevo.agent.roles.routing import route

__all__ = ["ignored_roles", "load_roles", "route"]
