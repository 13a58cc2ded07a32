"""How the launcher confines a process: namespaces and Landlock on Linux, Seatbelt on macOS.

It is imported in `python -I -S`, so it uses nothing of Relevo's, and little else.
"""

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NEW_MOUNTS, NEW_USER, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
RECURSIVE, PRIVATE = 0x4000, 0x40000
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR, CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 428, 429, 442, 444, 445, 446
CLONE_TREE, AT_RECURSIVE, FROM_HANDLE, FOLLOW_TARGET, AT_CURRENT_FOLDER = 1, 0x8000, 0x4, 0x10, -100
INTERNET, DATAGRAMS, SET_INTERFACE_FLAGS = 2, 2, 0x8914
NO_NEW_PRIVILEGES, CAPABILITIES_VERSION_3 = 38, 0x20080522
FILE_CAPABILITIES = 0b1011  # chown, override permissions, act as owner: root often works in another user's folder

# Landlock's rights are bits. A version knows those of the one before, and some add one.
RIGHTS_FROM_VERSION = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
READING, MAKING_DEVICES = 0b1101, 1 << 6 | 1 << 11
ON_FILES = 0b111 | 1 << 14 | 1 << 15 | 1 << 16  # the others apply only to folders
OWN_SOCKETS_AND_SIGNALS = 0b11  # from version 6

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


def attach(tree: int, path: bytes) -> None:
    is_folder = os.path.isdir(f"/proc/self/fd/{tree}")
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not os.access(path, os.F_OK):
        os.mknod(path)
    checked(libc.syscall(MOVE_MOUNT, tree, b"", AT_CURRENT_FOLDER, path, FROM_HANDLE | FOLLOW_TARGET))
    os.close(tree)


def mount_all(mounts: list[tuple[str, str, str]]) -> None:
    """Every source is taken first, since one mount may cover the source of the next."""
    trees = [copy_of_tree(source) if kind in ("read", "write", "null") else None for kind, _, source in mounts]
    for (kind, name, source), tree in zip(mounts, trees, strict=True):
        path = os.fsencode(name)
        if kind == "empty":
            os.makedirs(path, exist_ok=True)
            checked(libc.mount(b"tmpfs", path, b"tmpfs", 0, None))
        elif kind == "seal":
            make_read_only(path, 0)
        elif kind == "link":
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(source, path)
        elif tree is not None:
            attach(tree, path)
            if kind == "read":
                make_read_only(path, AT_RECURSIVE)


def enter_namespaces(mounts: list[tuple[str, str, str]], network: bool) -> None:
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
        checked(libc.ioctl(control, SET_INTERFACE_FLAGS, b"lo".ljust(16, b"\0") + words(1, 0, 0)))  # bring it up
        os.close(control)


def landlock_version() -> int:
    """0 where the kernel has none."""
    return max(int(libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1)), 0)


def apply_landlock(version: int, read: list[str], write: list[str]) -> None:
    known = (1 << max(bits for since, bits in RIGHTS_FROM_VERSION.items() if since <= version)) - 1
    handled = words(known, 0, OWN_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = checked(libc.syscall(CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for paths, rights in (read, READING), (write, known & ~MAKING_DEVICES):
        for path in paths:
            try:
                opened = os.open(path, os.O_PATH)
            except OSError:  # gone or out of reach: it stays denied
                continue
            allowed = rights if os.path.isdir(f"/proc/self/fd/{opened}") else rights & ON_FILES
            checked(libc.syscall(ADD_RULE, ruleset, 1, words(allowed) + opened.to_bytes(4, sys.byteorder), 0))
            os.close(opened)
    checked(libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def drop_root_powers() -> None:
    """With them, root could read the worker's keys from /proc in spite of Landlock."""
    header = (ctypes.c_uint32 * 2)(CAPABILITIES_VERSION_3, 0)
    held = (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, held))
    kept = held[1] & FILE_CAPABILITIES
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def apply_seatbelt(rules: "dict[str, Any]") -> None:
    from importlib.machinery import ExtensionFileLoader, ModuleSpec

    # The native module alone loads in 2 ms; its package takes 90.
    loader = ExtensionFileLoader("_nono_py", rules["nono"])
    nono: Any = loader.create_module(ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(nono)

    allowed = nono.CapabilitySet()
    for paths, mode in (rules["read"], nono.AccessMode.READ), (rules["write"], nono.AccessMode.READ_WRITE):
        for path in paths:
            try:
                (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)
            except (OSError, ValueError):  # gone or out of reach: it stays denied
                continue
    for rule in rules["seatbelt"]:
        allowed.platform_rule(rule)
    if not rules["network"]:
        allowed.block_network()
    for port in rules["ports"]:
        allowed.allow_localhost_port(port)
    nono.apply(allowed)


def confine(rules: "dict[str, Any]") -> None:
    if "seatbelt" in rules:
        apply_seatbelt(rules)
        return
    if rules["namespaces"]:
        enter_namespaces(rules["mounts"], rules["network"])
    apply_landlock(rules["version"], rules["read"], rules["write"])
    drop_root_powers()
