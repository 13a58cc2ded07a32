"""Caches of the sandbox's own, so that toolchains work without writing to the user's home folder."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from relevo.workspace.paths import home, matches, real

CACHES = {
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-mod",
    "npm_config_cache": "npm",
    "npm_package_config_node_gyp_devdir": "node-gyp",
    "pnpm_config_state_dir": "pnpm-state",
    "YARN_CACHE_FOLDER": "yarn",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "CCACHE_DIR": "ccache",
}
# Without these, each tool retries for a minute before it uses its cache or gives up.
OFFLINE = {
    "CARGO_NET_OFFLINE": "true",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
    "pnpm_config_offline": "true",
    "PIP_RETRIES": "0",
}


def toolchain_variables(env: Mapping[str, str], cache: Path, temp: Path, network: bool) -> dict[str, str]:
    go = _go_settings(env)
    go_path = go.get("GOPATH", "").split(os.pathsep)[0] or home(env) / "go"
    go_modules = real(go.get("GOMODCACHE") or Path(go_path, "pkg/mod"))
    return {
        **{name: str(cache / folder) for name, folder in CACHES.items()},
        **({} if network else OFFLINE),
        # After a comma, Go would give up at a folder that it cannot read.
        "GOPROXY": f"{go_modules.as_uri()}/cache/download|{go.get('GOPROXY') or 'https://proxy.golang.org,direct'}",
        "UV_LINK_MODE": "copy",  # a hard link would let a later command change .venv through the cache
        "CHROME_CONFIG_HOME": str(temp / ".chromium"),  # it does not start without a profile that it can write
        "GOPATH": str(cache / "go"),
        "GOFLAGS": f"{go.get('GOFLAGS', '')} -modcacherw".strip(),
        "npm_config_userconfig": str(_npm_settings(home(env) / ".npmrc", temp / ".npmrc")),
    }


def _go_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The variables, over what `go env -w` has stored. Ours would hide that, and so pass over a private proxy."""
    usual = "Library/Application Support" if sys.platform == "darwin" else env.get("XDG_CONFIG_HOME") or ".config"
    stored = {}
    with suppress(OSError):
        lines = os.fsdecode(Path(env.get("GOENV") or home(env) / usual / "go/env").read_bytes()).splitlines()
        stored = dict(line.partition("=")[::2] for line in lines)
    return stored | {name: value for name, value in env.items() if value}


def _npm_settings(source: Path, copy: Path) -> Path:
    """The user's npm settings without their tokens, since the file itself is hidden."""
    with suppress(OSError):
        lines = source.read_bytes().splitlines(keepends=True)
        copy.write_bytes(b"".join(line for line in lines if not re.search(rb"(?i)_auth|password|key|://.*@", line)))
    return copy


def share_crates(env: Mapping[str, str], cache: Path) -> None:
    """Link what Cargo has already downloaded into the sandbox's cache, so that builds need no network."""
    source = real(env.get("CARGO_HOME") or home(env) / ".cargo")
    patterns = "config.toml", "registry/cache/*/*", "registry/index/*/config.json", "registry/index/*/.cache/**/*"
    files = [path for pattern in patterns for path in matches(source, pattern) if path.is_file()]
    for path in *files, *matches(source, "git/db/*"):
        link(cache / "cargo" / path.relative_to(source), path)


def link(path: Path, target: Path) -> bool:
    """Make a link where nothing is yet. Never through another link, which a command could have aimed anywhere."""
    if os.path.lexists(path) or real(path.parent) != path.parent:
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
    except (FileExistsError, NotADirectoryError):
        return False
    return True
