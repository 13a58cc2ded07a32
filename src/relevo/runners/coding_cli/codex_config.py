"""The configuration that Codex is started with: the user's model and login, and our rules."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from relevo.domain.errors import UsageError
from relevo.runners.coding_cli.loopback import TOKEN_HEADER, TOOLS_PATH, Address
from relevo.runners.coding_cli.our_tools import SERVER
from relevo.workspace import Workspace
from relevo.workspace.outside import Terms
from relevo.workspace.paths import home, real, repository
from relevo.workspace.sandbox.policy import Access

Config = dict[str, Any]

# The rest of the user's file, such as MCP servers and sandbox settings, could widen the task.
KEPT = """
    model model_provider model_reasoning_effort model_context_window chatgpt_base_url
    cli_auth_credentials_store forced_login_method forced_chatgpt_workspace_id analytics
""".split()  # noqa: SIM905
FEATURES_OFF = """
    apps browser_use computer_use goals hooks image_generation memories plugins shell_snapshot tool_suggest
    daemon_auto_start unbounded_connection_retries enable_request_compression
""".split()  # noqa: SIM905
WORDS = {Access.NONE: "none", Access.READ: "read", Access.WRITE: "write"}
OPENAI = {
    "requires_openai_auth": True,
    "env_http_headers": {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"},
}
LOCAL_URLS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1"}  # built into it
TOKEN_VARIABLE = "RELEVO_GATEWAY_TOKEN"
TOOL_SECONDS = 10**6  # the task's own time limit comes first


class Own(Struct, frozen=True):
    """What is kept of the user's configuration."""

    config: Config
    provider: Config
    variables: dict[str, str]  # that the provider needs
    url: str | None  # None for OpenAI's, which depends on the login
    unroutable: str | None


def folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")


def of_user(env: Mapping[str, str]) -> Own:
    file = folder(env) / "config.toml"
    try:
        own = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"{file} cannot be read: {error}. Repair it.") from None
    config = {name: own[name] for name in KEPT if name in own}
    name = config.get("model_provider", "openai")
    if name == "openai":
        url = own.get("openai_base_url", "").rstrip("/") or None
        return Own(config, OPENAI, _key_alone(env, config), url, None)
    provider = own.get("model_providers", {}).get(name, {})
    url = provider.get("base_url", "").rstrip("/") or LOCAL_URLS.get(name)
    is_signed = name.startswith("amazon-bedrock") or "aws" in provider  # such a request cannot be changed
    if not (provider or url or is_signed):
        raise UsageError(
            f"{file} names the model_provider {name!r}, and does not define it. Add it, or remove the name."
        )
    if is_signed:
        return Own(config | ({"model_providers": {name: provider}} if provider else {}), provider, {}, None, name)
    headers = provider.setdefault("env_http_headers", {})
    variables = {name: env[name] for name in (provider.get("env_key"), *headers.values()) if name in env}
    # Anyone can read a command line, so secrets in the file travel as variables.
    if token := provider.pop("experimental_bearer_token", None):
        provider["env_key"], variables["RELEVO_CODEX_TOKEN"] = "RELEVO_CODEX_TOKEN", token
    for number, (header, value) in enumerate(provider.pop("http_headers", {}).items()):
        headers[header] = f"RELEVO_CODEX_HEADER_{number}"
        variables[headers[header]] = value
    return Own(config, provider, variables, url, None)


def aimed(own: Own, address: Address, *, is_metered: bool) -> Config:
    """With our tools, and with the gateway in its provider's place."""
    token = {TOKEN_HEADER: TOKEN_VARIABLE}
    server = {"url": address.url + TOOLS_PATH, "env_http_headers": token, "required": True}
    server |= {"default_tools_approval_mode": "approve", "tool_timeout_sec": TOOL_SECONDS}  # we ask for approval
    config = own.config | {"mcp_servers": {SERVER: server}}
    if not is_metered:
        return config
    provider = own.provider | {"name": "Relevo", "base_url": address.url, "wire_api": "responses"}
    provider |= {"supports_websockets": False, "env_http_headers": own.provider.get("env_http_headers", {}) | token}
    return config | {"model_provider": "relevo", "model_providers": {"relevo": provider}}


def _key_alone(env: Mapping[str, str], config: Config) -> dict[str, str]:
    """Codex does not read OPENAI_API_KEY. It is given that key only where it has no login and no key of its own."""
    has_login = (folder(env) / "auth.json").exists() or config.get("cli_auth_credentials_store", "file") != "file"
    if has_login or env.get("CODEX_API_KEY") or not env.get("OPENAI_API_KEY"):
        return {}
    return {"CODEX_API_KEY": env["OPENAI_API_KEY"]}


def confining(workspace: Workspace, terms: Terms, executable: str, has_shell: bool) -> Config:
    config: Config = {
        "approval_policy": "never",
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "project_doc_max_bytes": 0,  # the prompt holds the project's instructions
        "web_search": "disabled",
        "agents": {"enabled": False},
        "features": dict.fromkeys(FEATURES_OFF, False),
        "shell_environment_policy": {
            "ignore_default_excludes": True,
            "include_only": list(terms.variables),
            "set": {"PATH": terms.variables.get("PATH", os.defpath)},
        },
    }
    if workspace.no_sandbox and not workspace.read_only:
        return config | {"sandbox_mode": "danger-full-access"}
    rules = terms.rules | {real(executable).parent: Access.READ}  # its sandbox starts it again, inside
    # What lies in /tmp comes and goes, and may be too much for a command line.
    harmless = [real("/tmp"), *([repository(real(workspace.checkout))] if workspace.checkout else [])]
    filesystem = {str(path): WORDS[access] for path, access in _mountable(rules, harmless).items()}
    profile = {"filesystem": filesystem, "network": {"enabled": workspace.allow_network and has_shell}}
    return config | {"default_permissions": "relevo", "permissions": {"relevo": profile}}


def as_flags(config: Config) -> Iterator[str]:
    for name, value in config.items():
        yield from ("--config", f"{name}={_toml(value)}")


def _mountable(rules: dict[Path, Access], harmless: Collection[Path]) -> dict[Path, Access]:
    """Its sandbox cannot show a read-only path inside a hidden folder. So what lies beside that path is hidden."""

    def around(path: Path) -> Path | None:
        return next((parent for parent in path.parents if parent in rules), None)

    rules = {path: access for path, access in rules.items() if path.is_absolute()}
    shown = [path for path, access in rules.items() if access is Access.READ]
    while hiders := {hider for hider in map(around, shown) if hider and rules[hider] is Access.NONE}:
        for hider in hiders:
            del rules[hider]
            if hider not in harmless:
                rules = {path: Access.NONE for path in hider.iterdir() if not path.is_symlink()} | rules
    return {path: access for path, access in rules.items() if not (outer := around(path)) or rules[outer] is not access}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(name)}={_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
