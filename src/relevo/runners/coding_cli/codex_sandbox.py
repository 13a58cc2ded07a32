"""Making sure that Codex's sandbox runs commands. When it cannot, Codex tells only its model, and ends well."""

import os
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.domain.text import line
from relevo.runners.coding_cli import codex_config
from relevo.workspace import Workspace
from relevo.workspace.sandbox.process import Launch, launch

TRIAL_SECONDS = 60
FIX = (
    "Update Codex. On Linux, install bubblewrap 0.9 or later and let it create user namespaces. "
    "Or give the task to claude-code or relevo, or pass --no-sandbox if the task may write."
)


class CodexSandbox:
    """Holds the rules and variables that Codex is to be started with."""

    def __init__(
        self, executable: str, workspace: Workspace, rules: codex_config.Config, env: dict[str, str], private: Path
    ) -> None:
        self.executable, self.workspace, self.rules, self.env, self.private = executable, workspace, rules, env, private

    async def prepare(self) -> None:
        """The machine's bubblewrap comes first, as on Ubuntu only that one may create namespaces."""
        if await self._fault():
            self._use_bundled_bubblewrap()
            await self.check()

    async def check(self) -> None:
        if fault := await self._fault():
            raise UsageError(f"Codex's sandbox cannot run commands here: {fault.rstrip('.')}. {FIX}")

    async def _fault(self) -> str | None:
        """Try an empty command. No model is called."""
        if not (profile := self.rules.get("default_permissions")):  # --no-sandbox
            return None
        flags = "--permission-profile", profile, *codex_config.as_flags(self.rules)
        # `codex sandbox` cannot be told to ignore the user's settings. This folder has none, and is hidden too.
        env = self.env | {"CODEX_HOME": str(self.private)}
        trial = Launch([self.executable, "sandbox", *flags, "--", "/bin/sh", "-c", ":"], self.workspace.root, env)
        status, printed = await launch(trial, timeout=TRIAL_SECONDS)
        if status == 0:
            return None
        if status is None:
            return f"an empty command did not end in {TRIAL_SECONDS} s"
        return line(printed.text(self.workspace.secrets.mask)[-500:], 500) or f"an empty command exited {status}"

    def _use_bundled_bubblewrap(self) -> None:
        """Codex uses the bubblewrap that it comes with when the first one on PATH is of no use.

        One from before 0.9 starts commands through a link in Codex's own folder, which we hide, as it holds the login.
        """
        (folder := self.private / "bin").mkdir()
        useless = folder / "bwrap"  # Codex runs it unconfined, so it must lie where no command can write
        useless.write_text("#!/bin/sh\nexit 1\n")
        useless.chmod(0o700)
        for variables in self.env, self.rules["shell_environment_policy"]["set"]:  # for its patches, and its commands
            variables["PATH"] = os.pathsep.join([str(folder), variables.get("PATH", os.defpath)])
