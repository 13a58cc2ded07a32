"""A policy as bubblewrap's arguments."""

import os
from pathlib import Path

from msgspec.structs import replace

from relevo.workspace.sandbox.policy import Access, Policy
from relevo.workspace.sandbox.process import Launch


def confine(job: Launch, policy: Policy, program: str) -> Launch:
    rules = policy.rules | dict.fromkeys(policy.protected, Access.READ)
    argv = [program, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    if policy.network:
        argv.append("--share-net")
    emptied = []
    for path in sorted(rules, key=lambda path: len(path.parts)):
        name = str(path)
        if not os.access(path, os.F_OK):
            continue
        if rules[path] is not Access.NONE:
            argv += ["--bind-try" if rules[path] is Access.WRITE else "--ro-bind-try", name, name]
        elif path.is_dir():
            argv += ["--tmpfs", name]
            emptied.append(name)
        else:
            argv += ["--dev-bind", os.devnull, name]
        if path == Path("/"):
            argv += ["--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"]
    for path, counterpart in policy.redirects.items():
        argv += ["--symlink", str(counterpart), str(path)]
    for name in emptied:
        if name != "/tmp":  # elsewhere, a write must fail rather than seem to work
            argv += ["--remount-ro", name]
    # Through env, a missing program exits with 127 as it does in a shell.
    return replace(job, argv=[*argv, "--chdir", str(job.cwd), "--", "/usr/bin/env", "--", *job.argv])
