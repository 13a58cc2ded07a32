"""Settings and trust, and the reading of every file that a person writes."""

from relevo.settings.load import distrust, load_settings, trust, with_limits
from relevo.settings.values import McpServer, Memory, Settings, SqlConnection

__all__ = ["McpServer", "Memory", "Settings", "SqlConnection", "distrust", "load_settings", "trust", "with_limits"]
