"""A policy as bubblewrap's arguments."""

from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.mounts import mounts
from relevo.workspace.sandbox.policy import Policy
from relevo.workspace.sandbox.process import Launch

FLAGS = {
    "read": "--ro-bind-try",
    "write": "--bind-try",
    "empty": "--tmpfs",
    "null": "--dev-bind",
    "link": "--symlink",
    "seal": "--remount-ro",
}


def confine(job: Launch, policy: Policy, program: str) -> Launch:
    argv = [program, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    if policy.network:
        argv.append("--share-net")
    for kind, path, source in mounts(policy):
        argv += [FLAGS[kind], source, path] if source else [FLAGS[kind], path]
        if path == "/":
            argv += ["--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"]
    # Through env, a missing program exits with 127 as it does in a shell.
    return replace(job, argv=[*argv, "--chdir", str(job.cwd), "--", "/usr/bin/env", "--", *job.argv], cwd=Path("/"))
