"""The parent of every command: confines it, and ends all its processes when it ends or the worker lets go.

Run as a script with `python -I -S`, once for each command, so it imports as little as it can. The job arrives on a
pipe. The worker holds the other end for as long as it wants the command to live, so even SIGKILL is noticed.
"""

import ctypes
import marshal
import os
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal  # the same functions, without the cost of importing enum

LINUX = sys.platform == "linux"
SET_PDEATHSIG, SET_CHILD_SUBREAPER = 1, 36
NEW_MOUNTS, NEW_USER, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
RECURSIVE, PRIVATE = 0x4000, 0x40000
OPEN_TREE, MOVE_MOUNT, CLONE_TREE, AT_RECURSIVE, FROM_HANDLE, FOLLOW_TARGET = 428, 429, 1, 0x8000, 0x4, 0x10
MOUNT_SETATTR, CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 442, 444, 445, 446
MOVE_FILES, CONNECT_TO_SOCKET_FILES = 1 << 13, 1 << 16
AT_CURRENT_FOLDER = -100
INTERNET, DATAGRAMS, SET_INTERFACE_FLAGS = 2, 2, 0x8914
CAPABILITIES_VERSION_3 = 0x20080522
FILE_CAPABILITIES = 0b1011  # chown, override permissions, act as owner: root often works in another user's folder

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def words(*values: int) -> bytes:
    return b"".join(value.to_bytes(8, sys.byteorder) for value in values)


def make_read_only(path: bytes, flags: int) -> None:
    checked(libc.syscall(MOUNT_SETATTR, AT_CURRENT_FOLDER, path, flags, words(1, 0, 0, 0), ctypes.c_size_t(32)))


def copy_of_tree(path: str) -> int | None:
    """A mount of `path` that hangs nowhere yet, or None if it has just gone."""
    tree: int = libc.syscall(OPEN_TREE, AT_CURRENT_FOLDER, os.fsencode(path), CLONE_TREE | AT_RECURSIVE | os.O_CLOEXEC)
    return None if tree < 0 and not os.access(path, os.F_OK) else checked(tree)


def mount_all(mounts: "list[tuple[str, str, str]]") -> None:
    """Every source is taken first, since one mount may cover the source of the next."""
    trees = [copy_of_tree(source) if source else None for _, _, source in mounts]
    for (kind, name, _), tree in zip(mounts, trees, strict=True):
        path = os.fsencode(name)
        if kind == "empty":
            checked(libc.mount(b"tmpfs", path, b"tmpfs", 0, None))
        elif kind == "seal":
            make_read_only(path, 0)
        elif tree is not None:
            is_folder = os.path.isdir(f"/proc/self/fd/{tree}")  # noqa: PTH112
            os.makedirs(path if is_folder else path.rpartition(b"/")[0] or b"/", exist_ok=True)  # noqa: PTH103
            if not os.access(path, os.F_OK):
                os.mknod(path)
            checked(libc.syscall(MOVE_MOUNT, tree, b"", AT_CURRENT_FOLDER, path, FROM_HANDLE | FOLLOW_TARGET))
            os.close(tree)
            if kind == "read":
                make_read_only(path, AT_RECURSIVE)


def enter_namespaces(mounts: "list[tuple[str, str, str]]", network: bool) -> None:
    """Do what Landlock cannot: hide and guard paths inside open folders, and give a private loopback."""
    user, group = os.getuid(), os.getgid()
    checked(libc.unshare(NEW_MOUNTS | (NEW_USER if user else 0) | (0 if network else NEW_NETWORK)))
    if user:
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    checked(libc.mount(None, b"/", None, RECURSIVE | PRIVATE, None))
    mount_all(mounts)
    if not network:
        control = checked(libc.socket(INTERNET, DATAGRAMS, 0))
        checked(
            libc.ioctl(control, SET_INTERFACE_FLAGS, b"lo".ljust(16, b"\0") + words(1, 0, 0))
        )  # bring the interface up
        os.close(control)


def close_host_sockets(writable: list[str]) -> None:
    """Let Unix sockets be reached only in writable folders. nono has no rule for this; Landlock has from version 9."""
    rights = MOVE_FILES | CONNECT_TO_SOCKET_FILES
    ruleset = checked(libc.syscall(CREATE_RULESET, words(rights), ctypes.c_size_t(8), 0))
    for folder in filter(os.path.isdir, writable):
        opened = os.open(folder, os.O_PATH)
        checked(libc.syscall(ADD_RULE, ruleset, 1, words(rights) + opened.to_bytes(4, sys.byteorder), 0))
        os.close(opened)
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0))


def drop_root_powers() -> None:
    """With them, root could read the worker's keys from /proc in spite of Landlock."""
    header = (ctypes.c_uint32 * 2)(CAPABILITIES_VERSION_3, 0)
    held = (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, held))
    kept = held[1] & FILE_CAPABILITIES
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def apply_modes(nono: "Any", modes: "dict[str, Any]", offline: bool) -> str | None:
    """Confine this process, or else name the path that vanished at the last moment and so prevented it."""
    allowed = nono.CapabilitySet()
    for path, mode in modes.items():
        try:
            (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)  # noqa: PTH112
        except (OSError, ValueError):  # gone or out of reach: it stays denied
            continue
    if not LINUX:
        allowed.platform_rule("(allow file-read-metadata)")  # on macOS, /etc, /tmp and /var are links
    if offline:
        allowed.block_network()
    try:
        (nono.apply_seccomp if LINUX and offline else nono.apply)(allowed)  # Landlock alone lets UDP through
    except RuntimeError as error:
        for path in modes:
            if f"rule path {path}: " in str(error):
                return path
        raise
    return None


def confine(rules: "dict[str, Any]") -> None:
    from importlib.machinery import ExtensionFileLoader, ModuleSpec

    # The native module alone loads in 2 ms; its package takes 90.
    loader = ExtensionFileLoader("_nono_py", rules["nono"])
    nono: Any = loader.create_module(ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(nono)

    if rules["namespaces"]:
        enter_namespaces(rules["mounts"], rules["network"])
    modes = dict.fromkeys(rules["read"], nono.AccessMode.READ)
    modes |= dict.fromkeys(rules["write"], nono.AccessMode.READ_WRITE)
    while vanished := apply_modes(nono, modes, offline=not (rules["network"] or rules["namespaces"])):
        del modes[vanished]
    if rules["sockets"]:
        close_host_sockets(rules["write"])
    if LINUX:
        drop_root_powers()


def become_command(job: "dict[str, Any]") -> "NoReturn":
    program, doing = job["argv"][0], "the sandbox could not start"
    try:
        os.setsid()
        if LINUX:
            libc.prctl(SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if job["rules"]:
            confine(job["rules"])
        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(ignored_by_python, signal.SIG_DFL)
        doing = job["cwd"]
        os.chdir(job["cwd"])
        doing = program
        os.execvpe(program, job["argv"], job["env"])
    except (OSError, RuntimeError, ImportError, ValueError) as error:
        print(f"{doing}: {getattr(error, 'strerror', error)}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if LINUX else []):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):  # it has ended
            continue
    return found


def kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:  # it has ended, or it runs as another user
        return False
    return True


def end_descendants(command: int) -> None:
    """On Linux each orphan becomes our child, whatever its session, so killing children in rounds reaches them all."""
    kill(-command)
    try:
        os.waitpid(-1, os.WNOHANG)  # raises at once in the usual case, where nothing is left
        while killed := list(filter(kill, children())):
            for child in killed:
                os.waitpid(child, 0)
    except ChildProcessError:
        return


def wait_for(command: int, lifeline: int, signals: int) -> int:
    """The command's exit code, or that of a killed one if we are told to stop first."""
    while lifeline not in select.select([lifeline, signals], [], [])[0]:
        if set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    kill(command)
    return 128 + signal.SIGKILL


def main(lifeline: int) -> int:
    os.set_inheritable(lifeline, False)
    with open(lifeline, "rb", closefd=False) as pipe:
        job = marshal.loads(pipe.read(int.from_bytes(pipe.read(8), "big")))
    if LINUX:
        checked(libc.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
        signal.signal(number, lambda *_: None)
    if not (command := os.fork()):
        become_command(job)
    try:
        return wait_for(command, lifeline, signals)
    finally:
        end_descendants(command)


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))
