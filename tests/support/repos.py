"""Git repositories in a site's workspace, and scripts of agents that change them."""

import os
import subprocess
import threading

from support.provider import call
from support.site import task

LINES = "".join(f"line {number}.\n" for number in range(30))


def git(site, *words, cwd=None, stdin=None):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    command = ["git", *who, *map(os.fspath, words)]
    return os.fsdecode(subprocess.check_output(command, cwd=cwd or site.workspace, env=site.env, input=stdin)).strip()


def commit(site, files, *init):
    for name, content in files.items():
        site.write(name, content)
    git(site, "init", "-q", "-b", "main", *init)
    git(site, "add", "-A")
    git(site, "commit", "-qm", "Start")


def files(folder):
    """Every file's bytes and whether it is executable, or its target if it is a link."""
    return {
        str(path.relative_to(folder)): str(path.readlink())
        if path.is_symlink()
        else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file())
    }


def worktrees(site):
    return list(site.home.glob("worktrees/*/*"))


def writer(name, **fields):
    return task(name, "developer", **fields)


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


def shell(command):
    return call("shell", command=command)


def meanwhile(action, reply):
    """A reply, before which the user does something."""

    def answer(request):
        action()
        return reply

    return answer


def together(count):
    """Holds each first reply until all are due, so that the agents start from the same files."""
    barrier = threading.Barrier(count)
    return lambda reply: meanwhile(lambda: barrier.wait(30), reply)


async def later(site, method, *arguments, **options):
    """Call a method of the last run, as another process would."""
    async with site.relevo() as relevo:
        found = await getattr(await relevo.get("last"), method)(*arguments, **options)
        return await found.result() if hasattr(found, "result") else found
