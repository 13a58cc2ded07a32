"""A role is a subagent's prompt, tools and access."""

from typing import Literal

from msgspec import Struct

from relevo.domain.options import Count, Effort, Positive


class Role(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    description: str = ""
    prompt: str
    keywords: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # names or patterns, such as `github_*`
    access: Literal["read", "write"] = "read"
    commands: tuple[str, ...] | None = None  # the only programs, with leading arguments, that `shell` may run
    model: str | None = None
    effort: Effort | None = None
    agent: str | None = None
    max_tokens: Count | None = None
    max_turns: Positive | None = None
    source: str = "built-in"
