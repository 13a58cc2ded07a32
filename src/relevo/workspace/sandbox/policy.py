"""What a command may reach, said once for every sandbox."""

import os
from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from relevo.workspace.paths import home, real

CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .pgpass .my.cnf .npmrc .yarnrc.yml .pypirc .git-credentials .env
    .password-store .vault-token .terraform.d .pulumi/credentials.json .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .claude .claude.json .codex .gemini .mozilla
    .bash_history .zsh_history .psql_history .python_history .cache/huggingface/token .cache/huggingface/stored_tokens
    .config/gh .config/glab-cli .config/gcloud .config/git/credentials .config/github-copilot .config/op .config/doctl
    .config/rclone .config/sops .config/containers/auth.json .config/pypoetry/auth.toml .config/google-chrome
    .config/chromium .config/BraveSoftware .local/share/keyrings .local/share/uv/credentials
    Library/Keychains Library/Cookies
""".split()  # noqa: SIM905
CREDENTIAL_VARIABLES = """
    GOOGLE_APPLICATION_CREDENTIALS AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE KUBECONFIG DOCKER_CONFIG
    GNUPGHOME NETRC PGPASSFILE GH_CONFIG_DIR CLOUDSDK_CONFIG CLAUDE_CONFIG_DIR CODEX_HOME
""".split()  # noqa: SIM905
SHARED = (Path("/tmp"), Path("/run"))  # other programs' temporary files and sockets


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Policy(Struct, frozen=True):
    """The rule for the nearest enclosing path decides."""

    rules: dict[Path, Access]
    network: bool
    protected: list[Path] = []  # read-only, although inside a writable folder
    sources: dict[Path, Path] = {}  # where a mount shows another path's content, that path
    links: list[Path] = []  # on the way to what may be read; a mount that hides them makes them again
    ports: tuple[int, ...] = ()  # of this machine, open although the network is not
    filters_writes: bool = False  # the seccomp filter shows them to the worker first

    def deciding(self, path: Path) -> Path | None:
        """The nearest path around `path` that has a rule, or is protected."""
        return next((each for each in (path, *path.parents) if each in self.rules or each in self.protected), None)

    def access_to(self, path: Path) -> Access:
        if (deciding := self.deciding(path)) is None:
            return Access.NONE
        return Access.READ if deciding in self.protected else self.rules[deciding]

    def source_of(self, path: Path) -> Path:
        """Where on the machine that lies which commands see at `path`."""
        mount = next((each for each in (path, *path.parents) if each in self.sources), None)
        return self.sources[mount] / path.relative_to(mount) if mount else path


class Overwrites(Struct):
    """Set by whoever records a command, to save a file just before the command writes into it."""

    prepare: Callable[[bytes], None] | None = None  # it raises OSError to refuse the write
    reaches_unprotected: bool = False  # some file that needs it is one that mounts leave writable


def is_system_folder(path: Path) -> bool:
    """A service's or a container's user may have one of these for a home, and commands need it."""
    return str(path) in ("/", "/bin", "/usr", "/usr/bin", "/usr/sbin", "/dev", "/dev/null", "/etc", "/var")


def system_rules(env: Mapping[str, str], passed: tuple[str, ...] = ()) -> dict[Path, Access]:
    """Everything can be read, except credentials and what other programs keep in shared folders."""
    rules = {Path("/"): Access.READ} | dict.fromkeys(map(real, SHARED), Access.NONE)
    own = home(env)
    named = [env.get(name, "") for name in CREDENTIAL_VARIABLES if name not in passed]
    credentials = [f"{own}/{name}" for name in CREDENTIALS] + ":".join(named).split(":") + ["/etc/shadow"]
    return rules | {real(path): Access.NONE for path in credentials if os.access(path, os.F_OK)}
