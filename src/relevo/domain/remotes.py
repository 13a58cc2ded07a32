"""A repository that a run knows by its URL."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from msgspec import Struct

from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.roles import Role

ANY = "*"
MOST_PATCH_BYTES = 20_000_000  # of the files that one patch adds or changes, since they travel through the ledger
SHORTEST_TOKEN = 20  # what is this long in the user's place is no name

_HOST = r"(?:\w[\w.-]*|\[[\da-f:]+\])"
_USER = r"(?:\w[\w.%+-]*@)?"
_PATH = r"[^\s?#\\]"
_URL = (
    rf"(?:https?|ssh|git)://{_USER}{_HOST}(?::\d+)?/{_PATH}+|file:///(?:{_PATH}| )+|{_USER}{_HOST}:(?![-:]|//){_PATH}+"
)
_LOGIN = r"(?s)(https?://)([^/]*)@(.*)"
_HOLDS_PASSWORD = r"[^/]*:[^/]*@|(?!file:)\w+://[^/]*/.*@"  # the second has a slash in it, so its start reads as a host


class RemoteDown(RelevoError):
    """The repository cannot be reached just now. A task waits for it."""

    def __init__(self, url: str, why: str) -> None:
        super().__init__(f"{url} cannot be reached: {why}")
        self.url = url


class Login(Struct, frozen=True):
    """What was taken out of a URL. It stays in the memory of the process that was given it."""

    url: str
    user: str
    password: str

    def __repr__(self) -> str:
        return f"Login({self.url!r}, …)"


class Remote(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is fixed when a run on `--repo` is submitted. Its instructions and skills are those of `base`."""

    url: str
    base: str  # the commit that it starts from
    default_branch: str | None = None
    roles: dict[str, Role] = {}
    setup_command: str | None = None
    test_command: str | None = None


def parse_url(text: str) -> tuple[str, Login | None]:
    """The URL as it may be stored and given to git, and the login that it held."""
    text = f"file://{text}" if text.startswith("/") else text.strip()
    url, login = text, None
    if (found := re.fullmatch(_LOGIN, text)) and (":" in found[2] or len(found[2]) >= SHORTEST_TOKEN):
        user, _, password = map(unquote, found[2].partition(":"))
        url = found[1] + found[3]
        login = Login(url, user, password)
    climbs = ".." in re.split(r"[/:]", unquote(url))
    # It is never shown: what could not be read may hold a password.
    if climbs or not (re.fullmatch(_URL, url) and unquote(text).isprintable()) or re.match(_HOLDS_PASSWORD, url):
        raise UsageError(
            "--repo must be a git URL such as https://HOST/PATH, ssh://HOST/PATH, USER@HOST:PATH or file:///PATH,"
            " with no `..`, `?` or `#`. Write such signs and `/` in a password, or `@` in a path, as %XX."
        )
    return url.rstrip("/"), login


def is_allowed(url: str, repos: Collection[str]) -> bool:
    """An entry allows that repository, with or without `.git`, or with a closing slash all below it."""
    return any(
        url.startswith(each) if each.endswith("/") else each == ANY or _bare(each) == _bare(url) for each in repos
    )


def _bare(url: str) -> str:
    return url.removesuffix(".git")
