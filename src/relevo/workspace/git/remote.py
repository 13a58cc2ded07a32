"""Talking to a remote with this machine's own git credentials. It is the only git here that has them."""

import asyncio
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from relevo.domain.remotes import Login, RemoteDown
from relevo.domain.secrets import Secrets
from relevo.domain.text import line
from relevo.workspace.git.program import GIT, GitError

LOOK_SECONDS = 60
TRANSFER_SECONDS = 1800
_SETTINGS = "http.lowSpeedLimit=1", "http.lowSpeedTime=120", "gc.autoDetach=false", "maintenance.autoDetach=false"
_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "LC_ALL": "C"}
_OF_ANOTHER_REPOSITORY = r"GIT_(WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)"
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$LOGIN_USER" "$LOGIN_PASSWORD"; }; f"""
# Any other failure is taken for an outage.
_DENIED = (
    r"(?i)authentication failed|could not read (username|password)|permission.* denied|access denied|error: 40[0134]"
    r"|error: (413|422)|HTTP 4(0[0134]|13|22)|repository.* not found|host key verification|certificate|read.only"
)


class Refused(GitError):
    """The remote answered, and said no."""


class Heads(NamedTuple):
    branches: dict[str, str]
    default: str | None


@dataclass(frozen=True)
class Origin:
    url: str
    env: Mapping[str, str]
    login: Login | None = None

    async def heads(self) -> Heads:
        listed = await self._git(None, LOOK_SECONDS, "ls-remote", "--symref", "--", self.url, "HEAD", "refs/heads/*")
        branches = {name: commit for commit, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)$", listed)}
        default = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listed)
        return Heads(branches, default[1] if default else None)

    async def fetch(self, into: Path, what: str = "+refs/heads/*:refs/remotes/origin/*") -> None:
        await self._git(
            into, TRANSFER_SECONDS, "fetch", "-q", "--prune", "--no-recurse-submodules", "--", self.url, what
        )

    async def push(self, source: Path, commit: str, branch: str) -> None:
        """Never by force."""
        options = "--porcelain", "--no-follow-tags", "--no-recurse-submodules"
        await self._git(source, TRANSFER_SECONDS, "push", *options, "--", self.url, f"{commit}:refs/heads/{branch}")

    async def _git(self, folder: Path | None, seconds: float, verb: str, *words: str) -> str:
        env = {name: value for name, value in self.env.items() if not re.fullmatch(_OF_ANOTHER_REPOSITORY, name)}
        env |= _VARIABLES | {"GIT_DIR": str(folder or os.devnull)}
        settings = list(_SETTINGS)
        if self.login:  # in no command line, for this host alone, and with no other helper that could store it
            settings += "credential.helper=", f"credential.{'/'.join(self.url.split('/')[:3])}.helper={_HELPER}"
            env |= {"LOGIN_USER": self.login.user, "LOGIN_PASSWORD": self.login.password}
        command = *GIT, *(word for setting in settings for word in ("-c", setting)), verb, *words
        try:
            process = await asyncio.create_subprocess_exec(
                *command, cwd="/", env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
            )
        except OSError as error:
            raise GitError(f"git could not be started ({error.strerror}). Is it installed?") from None
        try:
            output, errors = map(os.fsdecode, await asyncio.wait_for(process.communicate(), seconds))
        except TimeoutError:
            raise RemoteDown(self.url, f"git {verb} had no answer in {seconds:g} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # on which git removes its lock files
        if process.returncode:
            raise self._failure(verb, output, Secrets(env).mask(errors))
        return output

    def _failure(self, verb: str, output: str, errors: str) -> Exception:
        said = line(re.sub(r"(?m)^hint:.*|(?<=://)[^/\s]*@", "", errors), 500)
        if rejected := re.search(r"(?m)^!\t.*\t(\[(?:remote )?rejected\].*)", output):
            return Refused(f"{self.url} refused the push: {line(rejected[1])} {said}")
        if re.search(_DENIED, errors):
            fix = f"Check the URL, and give this machine's git the credentials for `git {verb}`."
            return Refused(f"{self.url} refused this machine: {said.rstrip('.')}. {fix}")
        return RemoteDown(self.url, said)
