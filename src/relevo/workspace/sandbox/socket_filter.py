"""Guarding sockets where there are no namespaces. A seccomp filter hands a command's socket calls to the worker.

The worker makes each socket, tied to loopback, and connects it on the command's behalf: to the sandbox's own servers,
to an allowed port, or to a Unix socket in a writable folder. So a command cannot change an address once it is checked.
"""

import ctypes
import errno
import fcntl
import ipaddress
import os
import select
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from relevo.workspace.sandbox.kernel import checked, libc
from relevo.workspace.sandbox.listeners import abstract_sockets, tcp_listeners
from relevo.workspace.sandbox.policy import Access, Policy

if TYPE_CHECKING:
    from relevo.workspace.sandbox.writes import Writes


class Calls(Struct, frozen=True):
    """The numbers of system calls on one kind of processor."""

    architecture: int
    seccomp: int
    socket: int
    connect: int
    bind: int
    listen: int
    sendto: int
    sendmsg: int
    sendmmsg: int


CALLS = {
    "x86_64": Calls(0xC000003E, 317, 41, 42, 49, 50, 44, 46, 307),
    "aarch64": Calls(0xC00000B7, 277, 198, 203, 200, 201, 206, 211, 269),
}
IO_URING_SETUP, OTHER_ABI, FAST_OPEN, NETLINK = 425, 0x40000000, 0x20000000, 16
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, ASK, REFUSE = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.EPERM
RECEIVE, SEND, ADD_HANDLE = 0xC0502100, 0xC0182101, 0x40182103
GO_ON, AND_SEND = 1, 2
FOR_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
MOST_HELD = 64

Instruction = tuple[int, int, int, int]


def program(calls: Calls, network: bool, writes: "Writes | None" = None, *, sockets: bool = True) -> bytes:
    """The filter. With the network open, it only guards Unix sockets."""

    def when(value: int, *then: Instruction, test: int = IF_EQUAL) -> list[Instruction]:
        return [(test, 0, len(then), value), *then]

    def argument(number: int) -> Instruction:
        return LOAD, 0, 0, 16 + 8 * number

    allow, ask, refuse = ((RETURN, 0, 0, action) for action in (ALLOW, ASK, REFUSE))
    code = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, calls.architecture), refuse if sockets else allow, (LOAD, 0, 0, 0)]
    for call, (_, _, mode) in writes.calls.items() if writes else ():
        code += when(call, *([argument(mode), *when(FOR_WRITING, ask, test=IF_ANY_BIT), allow] if mode else [ask]))
    if sockets:
        code += when(OTHER_ABI, refuse, test=IF_ANY_BIT) + when(IO_URING_SETUP, refuse)
        family = [*when(socket.AF_UNIX, ask), allow] if network else [*when(NETLINK, allow), ask]
        code += when(calls.socket, argument(0), *family)
        for call in calls.connect, calls.bind, calls.listen:
            code += when(call, ask)
        for call, flags in () if network else ((calls.sendto, 3), (calls.sendmsg, 2), (calls.sendmmsg, 3)):
            code += when(call, argument(flags), *when(FAST_OPEN, refuse, test=IF_ANY_BIT), allow)  # it would connect
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, allow])


class Held(Struct, frozen=True):
    """Our handle on a command's socket, kept until that connects or listens."""

    handle: int
    family: int
    theirs: str  # their handle's path under /proc


class SocketGuard:
    def __init__(self, listener: int, calls: Calls, policy: Policy, writes: "Writes | None") -> None:
        self._listener, self._calls, self._policy, self._writes = listener, calls, policy, writes
        self._held: dict[int, Held] = {}  # by inode, like the two below
        self._listening: set[int] = set()
        self._last_connected: dict[int, None] = {}

    def serve(self) -> None:
        """Answer until the sandbox's last process has ended. It blocks, so it needs a thread."""
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        try:
            while poll.poll()[0][1] & select.POLLIN:
                with suppress(OSError):  # the caller was killed or interrupted
                    fcntl.ioctl(self._listener, RECEIVE, notice := bytearray(80))
                    self._answer(*struct.unpack("QI4xi12x4Q16x", notice))
        finally:
            for handle in self._listener, *(held.handle for held in self._held.values()):
                os.close(handle)

    def _answer(self, request: int, process: int, call: int, *arguments: int) -> None:
        if self._writes and call in self._writes.calls:
            refusal = self._writes.refusal(process, call, arguments)
            self._reply(request, refusal, 0 if refusal else GO_ON)
            return
        first, second, third, _ = arguments
        try:
            if call == self._calls.socket:
                self._make(request, process, *(ctypes.c_int(each).value for each in (first, second, third)))
                return
            inode = _inode(f"/proc/{process}/fd/{ctypes.c_int(first).value}")
            if call == self._calls.connect and (inode in self._held or not self._policy.network):
                self._connect(request, process, inode, _read(process, second, min(third & 0xFFFFFFFF, 128)))
                return
            if call == self._calls.listen and inode in self._held:
                self._listening.add(inode)
                os.close(self._held.pop(inode).handle)
            if call == self._calls.bind:  # a socket that was bound only to find a free port must not keep it
                self._forget_closed()
            self._reply(request, flags=GO_ON)
        except OSError as error:
            self._reply(request, error.errno or errno.EPERM)
        except (ValueError, OverflowError):
            self._reply(request, errno.EINVAL)

    def _reply(self, request: int, error: int = 0, flags: int = 0) -> None:
        fcntl.ioctl(self._listener, SEND, struct.pack("QqiI", request, 0, -error, flags))

    def _make(self, request: int, process: int, family: int, kind: int, protocol: int) -> None:
        """Streams only, as a datagram can be sent anywhere without connecting."""
        is_tcp = family in (socket.AF_INET, socket.AF_INET6) and protocol in (0, socket.IPPROTO_TCP)
        kinds = (socket.SOCK_STREAM,) if is_tcp else (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        if not (is_tcp or family == socket.AF_UNIX) or kind & 0xF not in kinds:
            raise OSError(errno.EPERM, "")
        if len(self._held) > MOST_HELD:
            self._forget_closed()
        handle = checked(libc.socket(family, kind | os.O_CLOEXEC, protocol))
        try:
            if is_tcp:
                checked(libc.setsockopt(handle, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo\0", 3))
            addition = bytearray(struct.pack("QIIII", request, AND_SEND, handle, 0, kind & os.O_CLOEXEC))
            theirs = fcntl.ioctl(self._listener, ADD_HANDLE, addition)
        except OSError:
            os.close(handle)
            raise
        self._held[os.fstat(handle).st_ino] = Held(handle, family, f"/proc/{process}/fd/{theirs}")

    def _forget_closed(self) -> None:
        for inode, held in list(self._held.items()):
            if not os.access(held.theirs, os.F_OK) or _inode(held.theirs) != inode:
                os.close(self._held.pop(inode).handle)

    def _connect(self, request: int, process: int, inode: int, address: bytes) -> None:
        if (held := self._held.get(inode)) is None:  # some ask again, to learn whether they are connected
            raise OSError(errno.EISCONN if inode in self._last_connected else errno.EPERM, "")
        if held.family == socket.AF_UNIX:
            error = self._connect_unix(held.handle, process, address)
        else:
            self._check_tcp(held.family, address)
            error = _connect(held.handle, address)
        self._reply(request, 0 if error == errno.EISCONN else error)  # a call that a signal interrupted comes again
        if error in (0, errno.EISCONN, errno.EINPROGRESS):
            os.close(self._held.pop(inode).handle)
            self._last_connected = dict.fromkeys([*list(self._last_connected)[-MOST_HELD:], inode])

    def _check_tcp(self, family: int, address: bytes) -> None:
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        if not (host.is_loopback or host.is_unspecified):
            raise OSError(errno.ENETUNREACH, "")
        if (port := int.from_bytes(address[2:4], "big")) not in self._policy.ports:
            listeners = tcp_listeners(port)
            if not listeners or not listeners <= self._listening:
                raise OSError(errno.ECONNREFUSED, "")

    def _connect_unix(self, handle: int, process: int, address: bytes) -> int:
        if address[2:3] == b"\0":
            is_ours = abstract_sockets(address[3:]) & self._listening
            return _connect(handle, address) if is_ours else errno.EACCES
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        target = os.open(Path(f"/proc/{process}/cwd", name), os.O_PATH)
        try:
            pinned = Path(f"/proc/self/fd/{target}")
            if self._policy.access_to(pinned.readlink()) is not Access.WRITE:
                return errno.EACCES
            return _connect(handle, address[:2] + bytes(pinned) + b"\0")
        finally:
            os.close(target)


def _inode(handle: str) -> int:
    return Path(handle).stat().st_ino


def _read(process: int, at: int, size: int) -> bytes:
    with Path(f"/proc/{process}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, at)


def _connect(handle: int, address: bytes) -> int:
    return ctypes.get_errno() if libc.connect(handle, address, len(address)) < 0 else 0
