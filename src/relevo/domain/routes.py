"""Which workers can take a run: those that serve its queue and can work at its place."""

from msgspec import Struct


class Checkout(Struct, frozen=True, tag="checkout"):
    """One very folder. Another clone at its path has another mark, and a copy another inode."""

    path: str
    inode: int
    mark: str | None  # kept beside the git objects that hold its runs' work; None if they cannot be written

    def __str__(self) -> str:
        return f"the checkout {self.path}"


class Hosted(Struct, frozen=True, tag="repo"):
    """The repository of `--repo`."""

    url: str

    def __str__(self) -> str:
        return f"the repository {self.url}"


Place = Checkout | Hosted  # `engine/routing.py` says who can work at each kind


class Route(Struct, frozen=True):
    queue: str
    place: Place | None = None  # None if any of the queue's workers will do


class Refusal(Struct, frozen=True):
    """Why a worker leaves the runs at a place to others."""

    place: Place
    why: str  # about the worker, as in "it has no such folder"
