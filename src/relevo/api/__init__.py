"""The one public Python interface. The CLI and the server are written on it."""

from relevo.api.client import Relevo
from relevo.api.run import Run

__all__ = ["Relevo", "Run"]
