"""Which runs a worker can take. `refusal` alone decides, for both stores, and `relevo show` repeats its reasons."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from relevo.domain.errors import RelevoError
from relevo.domain.routes import Checkout, Hosted, Place, Refusal, Route
from relevo.domain.runs import Request
from relevo.domain.threads import in_thread
from relevo.engine.runtime import Runtime
from relevo.ledger import routes

if TYPE_CHECKING:
    from relevo.workspace.git.repository import Repository

MARK = "relevo-checkout"
RECHECK_SECONDS = 10  # a disk may be mounted later


def refusal(runtime: Runtime, place: Place) -> str | None:
    """Why this machine cannot work at the place, or None if it can."""
    if isinstance(place, Hosted):
        return None if runtime.settings.allows_repo(place.url) else "its setting `repos` does not allow it"
    root = Path(place.path)
    if not root.is_dir():
        return "it has no such folder"
    if root.stat().st_ino != place.inode:
        return "it has another folder at that path"
    return lacks_objects(runtime, place)


def lacks_objects(runtime: Runtime, checkout: Checkout) -> str | None:
    repo = _repository(runtime, Path(checkout.path))
    if checkout.mark in (None, _read_mark(repo)):
        return None
    if repo.shared:
        return "it has another repository at that path"
    return "it has another RELEVO_HOME, where the snapshots of a folder outside git are kept"


def place_for(runtime: Runtime, request: Request) -> Place | None:
    if request.remote:
        return Hosted(request.remote.url)
    return checkout_at(runtime, Path(request.workspace) if request.workspace else None)


def checkout_at(runtime: Runtime, root: Path | None) -> Checkout | None:
    """The folder at `root`, marked so that workers can tell it from others."""
    if root is None or not root.is_dir():
        return None
    repo = _repository(runtime, root)
    if _read_mark(repo) is None:
        mark = secrets.token_hex(8)
        draft = repo.objects.with_name(f"{MARK}-{mark}")
        with suppress(OSError):  # another process was first, or the repository is read-only
            try:
                draft.write_text(mark)
                draft.with_name(MARK).hardlink_to(draft)
            finally:
                draft.unlink()
    return Checkout(str(root), root.stat().st_ino, _read_mark(repo))


class Router:
    """Keeps a worker's verdict on each place where its queues have unfinished runs."""

    def __init__(self, runtime: Runtime, queues: Sequence[str]) -> None:
        self._runtime, self._queues = runtime, queues
        self._verdicts: dict[Place, str | None] = {}
        self._checked = time.monotonic()

    async def look(self) -> tuple[frozenset[Route], tuple[Refusal, ...]]:
        """The routes that the worker can serve, and why not the others."""
        found = await self._runtime.store.read(routes.in_use, self._queues)
        if time.monotonic() - self._checked > RECHECK_SECONDS:
            self._verdicts, self._checked = {}, time.monotonic()
        places = dict.fromkeys(route.place for route in found if route.place)
        for place in places.keys() - self._verdicts.keys():
            self._verdicts[place] = await in_thread(self._judge, place)
        refusals = {place: why for place in places if (why := self._verdicts[place])}
        served = [*map(Route, self._queues), *(route for route in found if route.place not in refusals)]
        return frozenset(served), tuple(Refusal(*each) for each in refusals.items())

    def _judge(self, place: Place) -> str | None:
        try:
            return refusal(self._runtime, place)
        except (OSError, RelevoError) as error:
            return f"it cannot read it ({error})"


def _repository(runtime: Runtime, root: Path) -> "Repository":
    from relevo.workspace.git.repository import Repository

    return Repository(root, runtime.settings.home, runtime.env)


def _read_mark(repo: "Repository") -> str | None:
    try:
        return repo.objects.with_name(MARK).read_text(errors="replace")
    except OSError:
        return None
