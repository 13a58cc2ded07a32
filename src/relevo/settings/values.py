"""What can be set. A pattern's description is what the user is told to write."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from relevo.domain.options import Options, Positive, Seconds
from relevo.domain.providers import GivenFacts, RateLimit
from relevo.domain.remotes import Login, is_allowed
from relevo.domain.spending import NamedBudget

Text = Annotated[str, Meta(pattern=r"\S", description="text that is not blank")]
Days = Annotated[float, Meta(ge=0, le=36_500)]
Pause = Annotated[float, Meta(ge=0, le=3600)]
Retries = Annotated[int, Meta(ge=0, le=1000)]
PostgresUrl = Annotated[str, Meta(pattern=r"^postgres(ql)?://", description="a URL that starts with postgresql://")]
RedisUrl = Annotated[str, Meta(pattern=r"^rediss?://", description="a URL that starts with redis://")]
HttpUrl = Annotated[str, Meta(pattern=r"^https?://", description="a URL that starts with http:// or https://")]
ServerName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", description="a name of letters, digits, _ and -")]
Store = Annotated[str, Meta(pattern=r"^(off|embedded|https?://.+)\Z", description="off, embedded or an http(s) URL")]
Embeddings = Annotated[
    str, Meta(pattern=r"^(fastembed|ollama|openai)/.", description="fastembed/NAME, ollama/NAME or openai/NAME")
]


class SqlConnection(Struct, frozen=True, kw_only=True):
    url: Text
    write: bool = False


class McpServer(Struct, frozen=True, kw_only=True):
    command: Text | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    url: HttpUrl | None = None
    headers: dict[str, str] = field(default_factory=dict)
    approve: bool = False

    def __post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs either a command or a url: give exactly one")
        if (self.command and self.headers) or (self.url and (self.args or self.env)):
            raise ValueError("mixes two kinds of server: args and env go with command, headers with url")


class Memory(Struct, frozen=True, kw_only=True):
    store: Store = "off"
    embeddings: Embeddings | None = None


class Config(Struct, frozen=True, kw_only=True):
    """The keys of config.toml, other than the options of a run."""

    database_url: PostgresUrl | None = None
    redis_url: RedisUrl | None = None
    token: Text | None = None
    lease_seconds: Seconds = 15
    context_tokens: Positive = 500
    hide_output_above: Positive = 100_000
    model_retries: Retries = 8
    model_silence: Seconds = 300
    retry_seconds: Pause = 1
    check_timeout: Seconds = 1800
    retention_days: Days = 30
    test_command: str | None = None
    setup_command: str | None = None
    worktree_gigabytes: Annotated[float, Meta(ge=0)] = 2
    unmetered: bool = False
    allow: tuple[Text, ...] = ()
    repos: tuple[Text, ...] | None = None
    push_default_branch: bool = False
    notify: tuple[Text, ...] = ()
    models: dict[str, GivenFacts] = field(default_factory=dict)
    budgets: dict[str, NamedBudget] = field(default_factory=dict)
    rate_limits: dict[str, RateLimit] = field(default_factory=dict)
    sql: dict[str, SqlConnection] = field(default_factory=dict)
    mcp: dict[ServerName, McpServer] = field(default_factory=dict)
    memory: Memory = Memory()


class Settings(Config, frozen=True, kw_only=True):
    home: Path
    config_home: Path
    options: Options = Options()
    login: Login | None = None  # taken out of the option `repo`
    trusted: bool = False
    trusted_digests: frozenset[str] = frozenset()  # so that a role edited after loading is not trusted too
    ignored: tuple[str, ...] = ()
    ignored_memory: tuple[str, ...] = ()  # those of them that are about [memory]
    ignored_servers: tuple[str, ...] = ()  # MCP servers that wait for trust: naming their tools is no mistake

    def allows_repo(self, url: str) -> bool:
        """Whether a worker or server with these settings takes runs on it."""
        return url == self.options.repo or is_allowed(url, self.repos or ())

    def __repr__(self) -> str:
        return f"Settings(home={self.home!r}, options={self.options!r}, …)"  # the rest may hold passwords
