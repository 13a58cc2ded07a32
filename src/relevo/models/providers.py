"""The provider table, and how `provider/name` and the environment pick an endpoint from it."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, structs

from relevo.domain.errors import UsageError
from relevo.domain.providers import is_header_name
from relevo.domain.text import line

WireName = Literal["chat", "responses", "messages", "litellm"]
OLLAMA_PORT = 11434


class Provider(Struct, frozen=True):
    wire: WireName
    url: str
    url_variable: str
    key_variable: str
    priced_as: str = ""  # its id in genai-prices
    tiers: tuple[str, ...] = ()  # its cheap model, then its middle one, which is the default root
    custom_wire: WireName | None = None  # spoken in place of `wire` at any other URL


PROVIDERS = {
    "anthropic": Provider(
        "messages", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY",
        "anthropic", ("claude-haiku-5-5", "claude-sonnet-5-6"),
    ),
    "openai": Provider(
        "responses", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY",
        "openai", ("gpt-6-luna", "gpt-6.2-sol"), custom_wire="chat",
    ),
    "gemini": Provider(
        "chat", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_BASE_URL", "GEMINI_API_KEY",
        "google", ("gemini-3.5-flash-lite", "gemini-4-hydrogen"),
    ),
    "groq": Provider(
        "chat", "https://api.groq.com/openai/v1", "GROQ_BASE_URL", "GROQ_API_KEY",
        "groq", ("openai/gpt-oss-20b", "openai/gpt-oss-120b"),
    ),
    "openrouter": Provider(
        "chat", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY",
        "openrouter", ("anthropic/claude-haiku-5.5", "anthropic/claude-sonnet-5.6"),
    ),
    "ollama": Provider("chat", f"http://127.0.0.1:{OLLAMA_PORT}/v1", "OLLAMA_HOST", "OLLAMA_API_KEY"),
    "openai-responses": Provider(
        "responses", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", "openai",
    ),
}  # fmt: skip


class Endpoint(Struct, frozen=True):
    """Where one model is served. `name` is what the provider calls it."""

    model: str
    provider: str
    name: str
    wire: WireName
    url: str
    url_variable: str
    key: str
    key_variable: str
    custom: bool
    secrets: tuple[str, ...]  # never to be shown, whatever a server echoes
    headers: tuple[tuple[str, str], ...] = ()  # the user's own, with names in lower case

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r})"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2] or self.provider

    @property
    def is_ollama(self) -> bool:
        return self.wire == "chat" and (self.provider == "ollama" or self.host.endswith(f":{OLLAMA_PORT}"))


def provider_of(model: str) -> str:
    """Who serves the model: `groq` for `groq/…` and for `litellm/groq/…`."""
    return split(model)[0]


def split(model: str) -> tuple[str, str]:
    provider, _, name = model.partition("/")
    if provider.lower() == "litellm":
        provider, _, name = name.partition("/")
    return provider.lower(), name


def locate(model: str, env: Mapping[str, str]) -> Endpoint:
    provider, name = split(model)
    if not (re.fullmatch(r"[\w-]+", provider) and name and name == name.strip() and name.isprintable()):
        example = f"anthropic/{PROVIDERS['anthropic'].tiers[-1]}"
        raise UsageError(f"{line(model, 80)!r} is not a model. Write it as provider/name, such as {example}")
    row = None if model.lower().startswith("litellm/") else PROVIDERS.get(provider)
    if row is None:
        prefix = provider.upper()
        url_variable = f"{prefix}_BASE_URL" if env.get(f"{prefix}_BASE_URL") else f"{prefix}_API_BASE"
        row = Provider("litellm", "", url_variable, f"{prefix}_API_KEY")
    url, key = _url(row, env), env.get(row.key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{row.key_variable} holds characters that no key has. Copy the key again")
    custom = url != row.url
    wire = row.custom_wire if custom and row.custom_wire else row.wire
    named = [value for variable, value in env.items() if re.search("KEY|TOKEN|SECRET|PASSWORD", variable)]
    secrets = {key, urlsplit(url).password or "", *(value.strip() for value in named if len(value) >= 8)}
    longest_first = tuple(sorted((secret for secret in secrets if len(secret) >= 4), key=len, reverse=True))
    return Endpoint(model, provider, name, wire, url, row.url_variable, key, row.key_variable, custom, longest_first)


def with_headers(endpoint: Endpoint, given: Mapping[str, str], env: Mapping[str, str]) -> Endpoint:
    """The endpoint with the headers of its settings, over those of the variable that Anthropic's SDK reads."""
    custom = env.get("ANTHROPIC_CUSTOM_HEADERS", "") if endpoint.provider == "anthropic" else ""
    if not given and not custom:
        return endpoint
    lines = (each.partition(":") for each in custom.split("\n"))
    headers = {name.strip().lower(): value.strip() for name, colon, value in lines if colon}
    for name, value in given.items():
        try:
            headers[name.lower()] = re.sub(r"\$\{(\w+)}", lambda found: env[found[1]], value).strip()
        except KeyError as missing:
            raise UsageError(f"The header {name} of {endpoint.model} needs {missing.args[0]}. Set it") from None
    for name, value in headers.items():
        if not (is_header_name(name) and value.isascii() and value.isprintable()):
            where = "config.toml or ANTHROPIC_CUSTOM_HEADERS" if custom else "config.toml"
            raise UsageError(f"A header of {endpoint.model} holds characters that no header has. Check {where}")
    words = (word for value in headers.values() for word in value.split() if len(word) >= 8)
    secrets = tuple(sorted({*endpoint.secrets, *words}, key=len, reverse=True))
    return structs.replace(endpoint, headers=tuple(headers.items()), secrets=secrets)


def _url(row: Provider, env: Mapping[str, str]) -> str:
    url = env.get(row.url_variable, "").strip().rstrip("/")
    if not url:
        return row.url
    if row.url_variable == "OLLAMA_HOST":  # Ollama's own variable, which is often just an address to listen on
        if "://" not in url:
            url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url}:{OLLAMA_PORT}"
        url = re.sub(r"//(0\.0\.0\.0)?:", "//127.0.0.1:", url).removesuffix("/v1") + "/v1"
    elif row.url_variable == "GROQ_BASE_URL" and not url.endswith("/v1"):  # Groq's SDK takes the bare host
        url += "/openai/v1"
    elif row.wire == "messages":
        url = url.removesuffix("/v1")
    if not _is_http_url(url):
        example = row.url or "https://host/v1"
        raise UsageError(f"{row.url_variable} is not an http(s) URL. Write it like {example}, or unset it")
    return url


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain = url.isprintable() and not re.search(r"[\s?#]", url)
        return plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def default_model(env: Mapping[str, str]) -> str:
    offered = {provider: row for provider, row in PROVIDERS.items() if row.tiers}
    for provider, row in offered.items():
        if env.get(row.key_variable, "").strip():
            return f"{provider}/{row.tiers[-1]}"
    keys = ", ".join(row.key_variable for row in offered.values())
    raise UsageError(
        f"No model is set and no API key was found. Set one of {keys}; or name a local model with "
        "--model ollama/NAME; or use a coding CLI that you are signed in to with --agent claude-code|codex"
    )
