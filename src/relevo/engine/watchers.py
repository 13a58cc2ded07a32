"""Who watches this process's work."""

from collections.abc import Mapping

from relevo.domain.watch import Watcher
from relevo.ledger import Store
from relevo.settings import Settings


def watching(settings: Settings, env: Mapping[str, str], store: Store, own: Watcher | None) -> Watcher:
    return own or Watcher()
