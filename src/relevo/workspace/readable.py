"""What commands may read in the folders that are otherwise closed: the home folder, /tmp and /run."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from relevo.workspace.environment import GIT_CREDENTIAL
from relevo.workspace.paths import home, matches, real

# Toolchains that a shim or a virtual environment leads to, and package and browser caches.
UNDER_HOME = """
    .rustup .cargo/bin .cargo/registry .cargo/git .cargo/config .cargo/config.toml go/pkg/mod .config/go/env
    .pyenv .virtualenvs .local/lib .local/share/uv/python .local/share/uv/tools .local/share/virtualenvs
    .local/share/hatch .local/share/pipx .local/pipx .cache/pypoetry/virtualenvs .conda/envs .cache/pre-commit
    .nvm .volta .local/share/fnm .cache/node .local/share/pnpm .bun/install .cache/deno .yarn/berry/cache
    .asdf .tool-versions .local/share/mise .config/mise/config.toml .sdkman/candidates .rbenv .gem/ruby
    .local/share/gem .m2/repository .gradle/caches .gradle/wrapper .nuget/packages
    .cache/ms-playwright .cache/puppeteer .cache/Cypress .cache/selenium .cache/huggingface/hub
    Library/Python Library/pnpm Library/Caches/pypoetry/virtualenvs Library/Caches/ms-playwright Library/Caches/Cypress
""".split()  # noqa: SIM905
# These name a project's package index. They stay closed if they hold its password.
INDEX_SETTINGS = ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".config/pnpm/config.yaml"
GIT_SETTINGS = ".gitconfig", ".config/git/config", ".config/git/ignore", ".config/git/attributes"
VARIABLES = """
    VIRTUAL_ENV CONDA_PREFIX UV_PROJECT_ENVIRONMENT UV_PYTHON_INSTALL_DIR PYTHONPATH NODE_PATH LD_LIBRARY_PATH
    PKG_CONFIG_PATH RUSTUP_HOME GOROOT GOMODCACHE JAVA_HOME ANDROID_HOME GEM_HOME PYENV_ROOT PLAYWRIGHT_BROWSERS_PATH
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
""".split()  # noqa: SIM905
INSTALL_MARKS = "lib", "libexec", "pyvenv.cfg", "go.env", "versions", "installs"
MANIFESTS = "package.json", "Cargo.toml", "pyproject.toml", "setup.py", "go.mod"
DECLARING = *MANIFESTS, "go.work", "pnpm-workspace.yaml", "requirements.txt", "requirements-dev.txt"
MEMBERS = "packages/*", "apps/*", "crates/*"  # where a monorepo usually keeps its packages

_PASSWORD = re.compile(r"(?i)://[^/\s]*@|password|token|_auth")
_GIT_FILE = re.compile(r'(?im)^\s*(?:path|excludesfile|attributesfile)\s*=\s*"?([^"#;\r\n]+)')
_STORE_OR_KEY = re.compile(r"""(?:\bstore\s+--file[=\s]|\bssh\b.*?\s-i)\s*[\\"']*(/[^\s"'\\]+)""")
_DEPENDENCY = re.compile(r"""(?:^|[\s"':])(\.\./[^\s"',#\[]+|/[^\s"',#\[]+)""")
_MOST_LINKS = 40


def readable(env: Mapping[str, str], root: Path, top: Path) -> list[Path]:
    """For commands in the user's folder `root`, whose repository is at `top`. The paths may be or hold links."""
    own = home(env)
    named = [Path(name) for variable in VARIABLES for name in env.get(variable, "").split(os.pathsep)]
    if cargo := env.get("CARGO_HOME"):
        named += [Path(cargo, name) for name in ("registry", "git", "config.toml")]
    found = [
        *(Path("/etc/resolv.conf"), Path(sys.executable), Path(sys.base_prefix)),  # the launcher runs in there too
        *named,
        *(own / name for name in UNDER_HOME),
        *(own / name for name in INDEX_SETTINGS if not _PASSWORD.search(_text(own / name))),
        *_installs(env, top),
        *(file for file in _git_settings(env) if not GIT_CREDENTIAL.search(_text(file))),
        *_path_dependencies(root, top),
    ]
    found = [path for path in dict.fromkeys(found) if path.is_absolute() and os.access(path, os.F_OK)]
    return [path for path in found if not own.is_relative_to(real(path))]


def git_credentials(env: Mapping[str, str]) -> tuple[list[Path], list[Path]]:
    """Git's settings files that hold a password or a header, and the stores and keys that its settings name."""
    texts = {real(file): _text(file) for file in _git_settings(env) if file.is_absolute()}
    given = [value for name, value in env.items() if name.startswith(("GIT_SSH_COMMAND", "GIT_CONFIG_"))]
    named = [real(name) for text in (*texts.values(), *given) for name in _STORE_OR_KEY.findall(text)]
    return [file for file, text in texts.items() if GIT_CREDENTIAL.search(text)], list(filter(os.path.isfile, named))


def links_to(path: Path, depth: int = 0) -> Iterator[Path]:
    """Each link that is followed on the way to `path`."""
    for step in (*reversed(path.parents), path) if depth < _MOST_LINKS else ():
        if step.is_symlink():
            yield (link := real(step.parent) / step.name)
            yield from links_to(link.parent / link.readlink(), depth + 1)


def _installs(env: Mapping[str, str], top: Path) -> Iterator[Path]:
    """The folders on PATH, and the installs that they and their links are part of."""
    for folder in map(Path, dict.fromkeys(env.get("PATH", "").split(os.pathsep))):
        is_the_systems = real(folder).parent in (Path("/"), Path("/usr"))
        if not folder.is_absolute() or is_the_systems or real(folder).is_relative_to(top):  # an agent can link there
            continue
        yield from (folder, _install_of(folder, home(env)))
        with suppress(OSError):
            for link in [Path(entry) for entry in os.scandir(folder) if entry.is_symlink()]:
                for program in link.parent / link.readlink(), real(link):  # in a virtual environment, they differ
                    yield from (program, _install_of(real(program.parent), home(env)))


def _install_of(folder: Path, own: Path) -> Path:
    if "node_modules" in folder.parts:
        return Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    is_install = any(os.access(folder.parent / name, os.F_OK) for name in INSTALL_MARKS)
    is_part = folder.name in ("bin", "sbin", "shims", "condabin") and folder.parent != own / ".local"
    return folder.parent if is_install and is_part else folder


def _git_settings(env: Mapping[str, str]) -> list[Path]:
    """The user's and the machine's, with the files that they include or name."""
    own = home(env)
    files = [own / name for name in GIT_SETTINGS] + [Path(env.get("GIT_CONFIG_GLOBAL", ""))]
    files.append(Path(env.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")))
    files += [Path(env.get("XDG_CONFIG_HOME", ""), "git", name) for name in ("config", "ignore", "attributes")]
    for file in files:
        for name in map(str.strip, _GIT_FILE.findall(_text(file) if file.is_absolute() else "")):
            named = own / name[2:] if name.startswith("~/") else Path(os.path.normpath(file.parent / name))
            if named not in files and os.path.isfile(named):  # noqa: PTH113 (Path's raises in a closed folder)
                files.append(named)
    return files


def _path_dependencies(root: Path, top: Path) -> list[Path]:
    """Packages that the project's manifests name by path, and theirs. An agent can edit those, so only packages."""
    members = [each for pattern in MEMBERS for each in matches(top, pattern)]
    declaring, found = list(dict.fromkeys([root, top, *members])), []
    for folder in declaring:
        texts = (_text(folder / name) for name in DECLARING)
        for name in (name for text in texts for name in _DEPENDENCY.findall(text)):
            path = Path(os.path.normpath(folder / name))
            is_package = any(os.access(path / manifest, os.F_OK) for manifest in MANIFESTS)
            if is_package and path not in declaring and not (path.is_relative_to(top) or path in top.parents):
                declaring.append(path)
                found.append(path)
    return found


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if os.access(file, os.R_OK) and file.is_file() else ""
