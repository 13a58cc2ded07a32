"""The folder that an agent's tools work in, and running commands there."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct, structs

from relevo.domain.errors import ToolError
from relevo.domain.secrets import Secrets
from relevo.domain.threads import in_thread, to_the_end
from relevo.workspace import files
from relevo.workspace.dependencies import Aim, aim_pnpm, pnpm_store, pnpm_variables
from relevo.workspace.environment import command_variables
from relevo.workspace.ignored import users_own
from relevo.workspace.paths import git_folder, home, real, repository
from relevo.workspace.protection import Protection
from relevo.workspace.readable import git_credentials, links_to, readable
from relevo.workspace.sandbox import hints
from relevo.workspace.sandbox.checkout_path import at_checkout
from relevo.workspace.sandbox.command import Command
from relevo.workspace.sandbox.hints import Wall
from relevo.workspace.sandbox.lasting import Lasting
from relevo.workspace.sandbox.policy import SHARED, Access, Overwrites, Policy, is_system_folder, system_rules
from relevo.workspace.sandbox.process import Launch
from relevo.workspace.toolchains import share_crates, toolchain_variables

if TYPE_CHECKING:  # a run with no command does not import the sandboxes
    from relevo.workspace.sandbox.probe import Sandbox

CANNOT_RUN = (126, 127)  # a shell's codes for a program that is not executable, or not there


class Background(Struct, frozen=True):
    """The processes of a command that outlast it."""

    group: int  # their process group
    log: Path  # what they print from now on


class Finished(Struct, frozen=True):
    exit_code: int | None  # None: it timed out
    output: str
    hint: str = ""  # names the flag that allows it, when the sandbox seems to have caused a failure
    final: bool = False  # the program is missing or cannot be executed, so a retry cannot help
    wall: Wall | None = None  # what the sandbox seems to have refused to a command that failed
    background: Background | None = None  # with it, no exit code means that the command itself still runs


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
    allow_read: tuple[Path, ...] = ()
    allow_port: tuple[int, ...] = ()
    pass_env: tuple[str, ...] = ()
    no_sandbox: bool = False
    lasting: Lasting | None = None  # with none, each command has a sandbox of its own
    overwrites: Overwrites = field(default_factory=Overwrites)  # shared with its copies

    async def confinement(self) -> Literal["bubblewrap", "landlock", "seatbelt", "off", "unavailable"]:
        if self.no_sandbox:
            return "off"
        sandbox = await self._sandbox()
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
    def has_background(self) -> bool:
        """Whether a process of an earlier command still runs."""
        return self.lasting is not None and self.lasting.is_busy

    @property
    def protected_paths(self) -> list[Path]:
        return [] if self.read_only else self._protection.paths

    @cached_property
    def private_paths(self) -> list[Path]:
        """Credentials and Relevo's own data inside the workspace, as when that is the home folder."""
        return [path for path, access in self._system.items() if access is Access.NONE and self.root in path.parents]

    def package_folders(self) -> list[Path]:
        """The protected folders that installing a package would change. A worktree has its own."""
        if self.read_only or self.checkout:
            return []
        return [*self._protection.packages(), *filter(None, [pnpm_store(self._repository[0])])]

    def access_to(self, path: Path) -> Access:
        """What commands may do with `path`, which has no links in it."""
        return self._policy(self._toolchains, mounted=False).access_to(path)

    @contextmanager
    def terms(self, temp: Path) -> Iterator[tuple[Policy, dict[str, str]]]:
        """What a command may reach and its variables, for a program that has a sandbox of its own."""
        policy = self._policy(temp, mounted=False)
        yield policy, self._environment("", temp, mounted=False) | self._sandbox_variables(temp, policy)

    @asynccontextmanager
    async def one_sandbox(self, follows_another: Callable[[], bool] = bool) -> AsyncIterator[Self]:
        """This workspace, but its commands share scratch files and background processes until the block ends."""
        lasting = Lasting(self.cache, self._users_root, follows_another)
        try:
            yield replace(self, lasting=lasting)
        finally:
            await to_the_end(lasting.close())

    async def run(
        self, command: str | Sequence[str], *, timeout: float, stdin: str | None = None, background: bool = False
    ) -> Finished:
        """Run a shell command, or a program with its arguments.

        Its processes end at the time-out, or on cancelling, and outside `one_sandbox` they end with it. In there a
        `background` command is left running at the time-out.
        """
        shell = shutil.which("bash", path=self.env.get("PATH")) or "/bin/sh"
        argv = [shell, "-c", command] if isinstance(command, str) else list(command)
        lasting = self.lasting or Lasting(self.cache, self._users_root)
        try:
            return await self._run(argv, lasting, timeout, stdin, background)
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from error
        finally:
            if not self.lasting:
                await to_the_end(lasting.close())

    async def _run(
        self, argv: list[str], lasting: Lasting, timeout: float, stdin: str | None, background: bool
    ) -> Finished:
        sandbox = await self._sandbox()
        if self.read_only and sandbox is None:
            raise ToolError("Read-only commands need a sandbox, and none works on this machine.")
        job, policy = await in_thread(self._prepare, argv, sandbox, lasting)
        walls = self.root, self.read_only, self.allow_network, self.allow_read, self.allow_write, self.no_sandbox
        running = await lasting.running(walls, sandbox, policy, self.overwrites)
        watch = await in_thread(lasting.watch, running, self.protected_paths if sandbox else [])
        try:
            command = await running.run(job, stdin)
            exit_code, left = await self._wait(command, timeout, background)
        finally:
            await in_thread(lasting.end_watch, watch)
        output = command.output.text(self.secrets.mask)
        if watch.undone:
            return Finished(1 if exit_code == 0 else exit_code, output, watch.note, background=left)
        failed = exit_code != 0 and not (left and exit_code is None)
        wall, hint = await in_thread(self._explain, job, output, sandbox, policy, failed=failed)
        hint = watch.note or hint
        return Finished(exit_code, output, hint, exit_code in CANNOT_RUN, wall if failed else None, left)

    async def _wait(self, command: Command, timeout: float, background: bool) -> tuple[int | None, Background | None]:
        left = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await command.exited.wait()
            if self.lasting and command.is_running and (background or command.exit_code is not None):
                left = Background(command.process, self.lasting.new_log())
                command.log_to(left.log)
            return command.exit_code, left
        finally:
            if left is None:
                await to_the_end(command.stop())

    def _explain(
        self, job: Launch, output: str, sandbox: "Sandbox | None", policy: Policy, *, failed: bool
    ) -> tuple[Wall | None, str]:
        text, wall, hint = " ".join(job.argv), None, ""
        end = hints.telling_part(text, output, failed=failed)
        if sandbox:
            wall = hints.find_wall(end, policy, job.cwd, own_loopback=sandbox.name != "seatbelt")
            hint = hints.advice(wall, text, end, policy, read_only=self.read_only)
            if not sandbox.namespaces and self.private_paths and hints.DENIED.search(end):
                hint = hints.holds_private(self.private_paths[0])
        if failed and not hint:
            hint = hints.missing_variable(end, self.env.keys() - self._variables.keys())
        return wall, hint

    async def _sandbox(self) -> "Sandbox | None":
        from relevo.workspace.sandbox.probe import find_sandbox

        return None if self.no_sandbox and not self.read_only else await find_sandbox(self.env)

    def _mounts(self, sandbox: "Sandbox | None") -> bool:
        """A checkout that holds the worktree or the home folder cannot be covered."""
        if not (sandbox and sandbox.namespaces and (checkout := self._checkout_top)):
            return False
        if any(self.own_path(path).is_symlink() for path in self.lent):  # such a link would lead to itself
            return False
        needed = self.root, real(self.cache), home(self.env), real(tempfile.gettempdir())
        return not any(path.is_relative_to(checkout) for path in needed)

    def _prepare(self, argv: list[str], sandbox: "Sandbox | None", lasting: Lasting) -> tuple[Launch, Policy]:
        mounted, temp = self._mounts(sandbox), lasting.temp
        cwd = real(self.checkout) if self.checkout and mounted else self.root
        env = self._environment(" ".join(argv), temp, mounted=mounted) | {"PWD": str(cwd)}
        if sandbox is None:
            return Launch(argv, cwd, env), Policy({}, network=True)
        for path in map(real, () if self.read_only else self.hidden):
            if self.root in path.parents:  # or a command could make it, and write the user's settings
                path.mkdir(parents=True, exist_ok=True)
        policy = self._policy(temp, mounted=mounted)
        policy.rules[lasting.logs] = Access.READ
        in_place = not (self.checkout or self.read_only)
        if sandbox.name == "landlock" and not sandbox.namespaces:  # it cannot keep a part of a folder read-only
            guarded = [path for path in policy.protected if in_place and path.name == ".git" and path.is_dir()]
            policy = structs.replace(policy, protected=guarded, filters_writes=in_place)
        elif in_place and self.overwrites.reaches_unprotected:
            policy = structs.replace(policy, filters_writes=True)
        if not sandbox.namespaces and any(policy.access_to(file) is Access.NONE for file in self._git_credentials[0]):
            env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}  # git dies of a file that is refused
        return Launch(argv, cwd, env | self._sandbox_variables(temp, policy)), policy

    def _environment(self, command: str, temp: Path, *, mounted: bool) -> dict[str, str]:
        env = self._variables | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temp))
        if self.checkout:
            env |= pnpm_variables(self._repository[0], self._toolchains)
        if self._checkout_top and not mounted:
            env |= Aim(self._repository[0], self._checkout_top).variables(self._variables, command, temp)
        return env

    def _sandbox_variables(self, temp: Path, policy: Policy) -> dict[str, str]:
        top = self._repository[0]
        env = toolchain_variables(self._variables, self._toolchains, temp, self.allow_network)
        if not self.checkout:  # pnpm refuses to add to packages that came from another store
            store = pnpm_store(top)
            env |= pnpm_variables(top, self._toolchains)
            env |= {f"{prefix}_config_store_dir": str(store.parent) for prefix in ("pnpm", "npm") if store}
            env["pnpm_config_verify_deps_before_run"] = "false"  # it would install, and its store is read-only
        if (venv := self.root / ".venv").is_dir() and not (
            self.allow_network and policy.access_to(venv) is Access.WRITE
        ):
            env["UV_NO_SYNC"] = "1"  # uv would build the project again, with tools that it cannot fetch or install
        if policy.access_to(top / ".git") is not Access.WRITE:
            from relevo.workspace.git.conversions import lfs_scratch

            env |= lfs_scratch(self._variables, temp)
        return env

    def _policy(self, temp: Path, *, mounted: bool) -> Policy:
        rules, own = self._system, home(self.env)
        shown = [self.own_path(real(self.root / path)) for path in self.allow_read]
        around = any(map(own.is_relative_to, [self.root, *shown, *self._opened]))
        if not around and os.access(own, os.F_OK) and not is_system_folder(own):
            rules[own] = Access.NONE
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
        paths, links = self._readable
        policy = Policy(rules, self.allow_network, protected, links=links, ports=self.allow_port)
        closed = {own, *map(real, SHARED)}  # and not credentials, which only the user can open
        for path in paths:
            if policy.deciding(path) in closed and policy.access_to(path) is Access.NONE:
                rules[path] = Access.READ
        for path in chain(*self._git_credentials):
            if policy.deciding(path) == Path("/"):  # it is outside the home folder
                rules[path] = Access.NONE
        rules |= {path: Access.READ for path in shown if policy.access_to(path) is Access.NONE}
        if not (mounted and self._checkout_top):
            return policy
        return at_checkout(policy, self._repository[0], self._checkout_top, self.history, temp.parent, self.lent)

    @cached_property
    def _readable(self) -> tuple[list[Path], list[Path]]:
        """What commands need in closed folders, outermost first, and the links that lead there."""
        root = real(self.checkout or self.root)
        paths = readable(self.env, root, repository(root))
        named = [*paths, *(self.root / path for path in (*self.allow_read, *self.allow_write))]
        return sorted(set(map(real, paths))), sorted({link for path in named for link in links_to(path)})

    @cached_property
    def _git_credentials(self) -> tuple[list[Path], list[Path]]:
        return git_credentials(self.env)

    @cached_property
    def _checkout_top(self) -> Path | None:
        return repository(real(self.checkout)) if self.checkout else None

    @property
    def _users_root(self) -> Path | None:
        return None if self.checkout else self.root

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
        own = [] if self.checkout else [self.root / path for path in users_own(self.root, self._variables)]
        return Protection(self.root, [*own, *map(real, self.hidden)], self._opened)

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
