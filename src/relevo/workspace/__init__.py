"""The folder that an agent works in: its files, its commands and their sandbox, and git."""

from relevo.workspace.environment import read_secrets
from relevo.workspace.sandbox.hints import Wall
from relevo.workspace.workspace import Finished, Workspace

__all__ = ["Finished", "Wall", "Workspace", "read_secrets"]
