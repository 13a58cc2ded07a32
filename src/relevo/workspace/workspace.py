"""The folder that an agent's tools work in, and running commands there."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.errors import ToolError
from relevo.domain.secrets import Secrets
from relevo.domain.threads import in_thread
from relevo.workspace import files
from relevo.workspace.dependencies import Aim, aim_pnpm, pnpm_variables
from relevo.workspace.environment import command_variables
from relevo.workspace.git.conversions import lfs_scratch
from relevo.workspace.ignored import kept_ignored
from relevo.workspace.paths import git_folder, home, real, repository
from relevo.workspace.protection import Protection
from relevo.workspace.sandbox import hints
from relevo.workspace.sandbox.checkout_path import at_checkout
from relevo.workspace.sandbox.hints import Wall
from relevo.workspace.sandbox.policy import Access, Policy, system_rules
from relevo.workspace.sandbox.probe import Sandbox, find_sandbox
from relevo.workspace.sandbox.process import Launch, launch
from relevo.workspace.sandbox.protected_paths import ProtectedPaths
from relevo.workspace.toolchains import share_crates, toolchain_variables

CANNOT_RUN = (126, 127)  # a shell's codes for a program that is not executable, or not there


class Finished(Struct, frozen=True):
    exit_code: int | None  # None: it timed out
    output: str
    hint: str = ""  # names the flag that allows it, when the sandbox seems to have caused a failure
    final: bool = False  # the program is missing or cannot be executed, so a retry cannot help
    wall: Wall | None = None  # what the sandbox seems to have refused to a command that failed


@dataclass(frozen=True, kw_only=True)
class Workspace:
    root: Path
    secrets: Secrets
    env: Mapping[str, str]
    cache: Path  # for the sandbox's own toolchain caches
    hidden: tuple[Path, ...] = ()  # Relevo's own folders, which no command sees
    checkout: Path | None = None  # when root is in a worktree: the user's folder that it stands for
    history: Path | None = None  # then also the user's git folder, whose objects the worktree borrows
    lent: tuple[Path, ...] = ()  # then also what the checkout has that is too large to copy
    notice: str = ""  # what its agent must know about how it differs from the checkout
    read_only: bool = False
    allow_network: bool = False
    allow_write: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    no_sandbox: bool = False

    async def confinement(self) -> Literal["bubblewrap", "landlock", "seatbelt", "off", "unavailable"]:
        if self.no_sandbox:
            return "off"
        sandbox = await find_sandbox(self.env)
        return sandbox.name if sandbox else "unavailable"

    async def is_mounted(self) -> bool:
        """Whether this is a worktree that commands see at the checkout's own path."""
        return self._mounts(await self._sandbox())

    def own_path(self, path: Path) -> Path:
        """`path`, or its counterpart in the worktree if it names a place in the checkout."""
        top, checkout = self._repository[0], self._checkout_top
        if checkout is None or path.is_relative_to(top) or not path.is_relative_to(checkout):
            return path
        return top / path.relative_to(checkout)

    def locate(self, path: str) -> Path:
        """The file that a tool's argument names. In a worktree, commands print the checkout's paths for it."""
        return files.inside(self.root, str(self.own_path(Path(path))) if self.checkout and path[:1] == "/" else path)

    def adopt_packages(self) -> list[str]:
        """Make a new worktree's copied packages fit the sandbox's caches. Returns the files that this changed."""
        return aim_pnpm(self._repository[0], self._toolchains)

    def is_protected(self, path: Path) -> bool:
        """Whether changing `path` needs approval, because `diff` would not show it."""
        return self._protection.covers(path) or any(
            map((self.root / path).is_relative_to, map(self.own_path, self.lent))
        )

    @property
    def protected_paths(self) -> list[Path]:
        return [] if self.read_only else self._protection.paths

    @cached_property
    def private_paths(self) -> list[Path]:
        """Credentials and Relevo's own data inside the workspace, as when that is the home folder."""
        return [path for path, access in self._system.items() if access is Access.NONE and self.root in path.parents]

    def package_folders(self) -> list[Path]:
        """The protected folders that installing a package would change. A worktree has its own."""
        return [] if self.read_only else self._protection.packages()

    @contextmanager
    def terms(self, temp: Path) -> Iterator[tuple[Policy, dict[str, str]]]:
        """What a command may reach and its variables, for a program that has a sandbox of its own."""
        with self._environment("", temp, mounted=False) as env:
            env |= toolchain_variables(self._variables, self._toolchains, temp, self.allow_network)
            yield self._policy(temp, self.allow_network, mounted=False), env

    async def run(
        self, command: str | Sequence[str], *, timeout: float, network: bool = False, stdin: str | None = None
    ) -> Finished:
        """Run a shell command, or a program with its arguments. Its processes end with it, or on cancelling."""
        shell = shutil.which("bash", path=self.env.get("PATH")) or "/bin/sh"
        argv = [shell, "-c", command] if isinstance(command, str) else list(command)
        network = network or self.allow_network
        sandbox = await self._sandbox()
        if self.read_only and sandbox is None:
            raise ToolError("Read-only commands need a sandbox, and none works on this machine.")
        cleanup = ExitStack()
        try:
            job, policy, watch = await in_thread(self._prepare, argv, sandbox, network, cleanup)
            exit_code, printed = await launch(job, timeout=timeout, stdin=stdin)
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from error
        finally:
            await in_thread(cleanup.close)
        output = printed.text(self.secrets.mask)
        if watch.undone:
            return Finished(1 if exit_code == 0 else exit_code, output, watch.note)
        failed, text = exit_code != 0, " ".join(argv)
        end, wall, hint = hints.telling_part(text, output, failed=failed), None, ""
        if sandbox and policy:
            cwd = real(self.checkout) if self.checkout and self._mounts(sandbox) else self.root
            wall = hints.find_wall(end, policy, cwd, own_loopback=sandbox.namespaces)
            hint = hints.advice(wall, text, end, policy, read_only=self.read_only)
            if not sandbox.namespaces and self.private_paths and hints.DENIED.search(end):
                hint = hints.holds_private(self.private_paths[0])
        if failed and not hint:
            hint = hints.missing_variable(end, self.env.keys() - self._variables.keys())
        return Finished(exit_code, output, watch.note or hint, exit_code in CANNOT_RUN, wall if failed else None)

    async def _sandbox(self) -> Sandbox | None:
        return None if self.no_sandbox and not self.read_only else await find_sandbox(self.env)

    def _mounts(self, sandbox: Sandbox | None) -> bool:
        """A checkout that holds the worktree or the home folder cannot be covered."""
        if not (sandbox and sandbox.namespaces and (checkout := self._checkout_top)):
            return False
        if any(self.own_path(path).is_symlink() for path in self.lent):  # such a link would lead to itself
            return False
        needed = self.root, real(self.cache), home(self.env), real(tempfile.gettempdir())
        return not any(path.is_relative_to(checkout) for path in needed)

    def _prepare(
        self, argv: list[str], sandbox: Sandbox | None, network: bool, cleanup: ExitStack
    ) -> tuple[Launch, Policy | None, ProtectedPaths]:
        scratch = real(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="relevo-", ignore_cleanup_errors=True)))
        (temp := scratch / "tmp").mkdir()
        mounted = self._mounts(sandbox)
        cwd = real(self.checkout) if self.checkout and mounted else self.root
        env = cleanup.enter_context(self._environment(" ".join(argv), temp, mounted=mounted)) | {"PWD": str(cwd)}
        if sandbox is None:
            return Launch(argv, cwd, env), None, ProtectedPaths([], self.cache)
        env |= toolchain_variables(self._variables, self._toolchains, temp, network)
        for path in map(real, () if self.read_only else self.hidden):
            if self.root in path.parents:  # or a command could make it, and write the user's settings
                path.mkdir(parents=True, exist_ok=True)
        policy = self._policy(temp, network, mounted=mounted)
        if self.checkout and not network:  # uv would build a copied project again, with tools that it cannot fetch
            env |= {"UV_NO_SYNC": "1"} if (self.root / ".venv").is_dir() else {}
        if sandbox.namespaces and policy.access_to(self._repository[0] / ".git") is not Access.WRITE:
            env |= lfs_scratch(env, temp)
        guarded = policy.protected if sandbox.namespaces else []
        unguarded = [path for path in self.protected_paths if path not in guarded and path not in policy.rules]
        watch = ProtectedPaths(unguarded, self.cache)
        cleanup.callback(watch.finish)
        if not sandbox.namespaces:
            policy = replace(policy, protected=[])
        return sandbox.confine(Launch(argv, cwd, env), policy), policy, watch

    @contextmanager
    def _environment(self, command: str, temp: Path, *, mounted: bool) -> Iterator[dict[str, str]]:
        env = dict(self._variables)
        if self.checkout:
            env |= pnpm_variables(self._repository[0], self._toolchains)
        if self._checkout_top and not mounted:
            env |= Aim(self._repository[0], self._checkout_top).variables(self._variables, command, temp)
        yield env

    def _policy(self, temp: Path, network: bool, *, mounted: bool) -> Policy:
        rules = self._system
        if self._checkout_top:  # with the checkout's code out of sight, testing it by mistake fails loudly
            rules[self._checkout_top] = Access.NONE
        rules |= {path: Access.READ for path in self.lent if path not in rules}
        for path in self._repository:
            if not path.is_relative_to(self.root):
                rules.setdefault(path, Access.READ)
        rules |= dict.fromkeys([temp, self._toolchains, *self._opened], Access.WRITE)
        rules[self.root] = Access.READ if self.read_only else Access.WRITE
        protected = []
        if not self.read_only:
            protected = [path for path in self._protection.mountable() if path not in rules]
            rules |= dict.fromkeys(self._protection.caches(), Access.WRITE)
        policy = Policy(rules, network, protected)
        if not (mounted and self._checkout_top):
            return policy
        return at_checkout(policy, self._repository[0], self._checkout_top, self.history, temp.parent, self.lent)

    @cached_property
    def _checkout_top(self) -> Path | None:
        return repository(real(self.checkout)) if self.checkout else None

    @property
    def _system(self) -> dict[Path, Access]:
        return system_rules(self.env, self.pass_env) | dict.fromkeys(map(real, self.hidden), Access.NONE)

    @cached_property
    def _opened(self) -> list[Path]:
        opened = [] if self.read_only else [self.own_path(real(self.root / path)) for path in self.allow_write]
        for path in opened:
            if not path.is_relative_to(self.root):
                with suppress(OSError):  # a sandbox can only open what exists
                    path.mkdir(parents=True)
        return opened

    @cached_property
    def _protection(self) -> Protection:
        """Listed once, so that ignored files which the agent goes on to make stay its own to change."""
        ignored = [] if self.checkout else [self.root / path for path in kept_ignored(self.root, self._variables)]
        return Protection(self.root, [*ignored, *map(real, self.hidden)], self._opened)

    @cached_property
    def _repository(self) -> list[Path]:
        top = repository(self.root)
        return [path for path in (top, git_folder(top), self.history) if path]

    @cached_property
    def _variables(self) -> dict[str, str]:
        return command_variables(self.env, self.secrets, self.pass_env)

    @cached_property
    def _toolchains(self) -> Path:
        folder = real(self.cache) / "toolchains"
        folder.mkdir(parents=True, exist_ok=True)
        if (self.root / "Cargo.toml").exists() or any(self.root.glob("*/Cargo.toml")):
            share_crates(self.env, folder)
        return folder
