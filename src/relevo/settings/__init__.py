"""Settings and trust, and the reading of every file that a person writes."""

from relevo.settings.load import amended, distrust, load_settings, trust
from relevo.settings.values import McpServer, Memory, Settings, SqlConnection

__all__ = ["McpServer", "Memory", "Settings", "SqlConnection", "amended", "distrust", "load_settings", "trust"]
