"""A role is a subagent's prompt, tools and access."""

from typing import Literal

from msgspec import Struct

from relevo.domain.options import Count, Effort, Positive

READING = ("read_file", "list_files", "search", "ask_human")
EDITING = ("write_file", "edit_file")
HARMLESS = {*READING, "shell", "git", "run_code", "run_tests"}  # to a role that only reads


class Role(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    description: str = ""
    prompt: str
    keywords: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # names or patterns, such as `github_*`
    access: Literal["read", "write"] = "read"
    commands: tuple[str, ...] | None = None  # the only programs, with leading arguments, that `shell` may run
    model: str | None = None
    model_family: str | None = None  # such as `haiku` or `inherit`: it only chooses among the run's own models
    effort: Effort | None = None
    agent: str | None = None
    max_tokens: Count | None = None
    max_turns: Positive | None = None
    source: str = "built-in"
