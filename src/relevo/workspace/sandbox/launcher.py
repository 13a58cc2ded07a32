"""The parent of every command. It ends all of a command's processes when the worker lets go.

Run as a script with `python -I -S`, so it imports as little as it can. A job arrives on a socket, the lifeline. The
worker holds the other end for as long as it wants the job to live, so even SIGKILL is noticed. A frozen worker still
holds it, so the job also ends when another worker takes that one's tasks.

It is run twice. Outside the sandbox, `launch` confines one program. That program is this script again, whose `serve`
starts each command that the worker sends, so that they all share one sandbox.
"""

import ctypes
import marshal
import os
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    import socket
    from typing import Any, NoReturn
else:  # the same functions, without the cost of importing enum
    import _signal as signal
    import _socket as socket

LINUX = sys.platform == "linux"
SET_PDEATHSIG, SET_NAME, SET_CHILD_SUBREAPER = 1, 15, 36
SET_FILTER, WITH_LISTENER = 1, 8
STOPS = signal.SIGTERM, signal.SIGHUP, signal.SIGINT
KILLED = 128 + signal.SIGKILL
LOOK_SECONDS = 0.1

libc = ctypes.CDLL(None, use_errno=True)


def read_job(lifeline: int) -> "dict[str, Any]":
    os.set_inheritable(lifeline, False)
    with open(lifeline, "rb", closefd=False) as pipe:
        job: dict[str, Any] = marshal.loads(pipe.read(int.from_bytes(pipe.read(8), "big")))
    return job


def become_command(job: "dict[str, Any]") -> "NoReturn":
    program, doing = job["argv"][0], "the sandbox could not start"
    try:
        os.setsid()
        if LINUX:
            libc.prctl(SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if job["rules"]:
            sys.path.append(os.path.dirname(__file__))
            __import__("kernel").confine(job["rules"])
        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(ignored_by_python, signal.SIG_DFL)
        doing = job["cwd"]
        os.chdir(job["cwd"])
        doing = program
        os.execvpe(program, job["argv"], job["env"])
    except (OSError, RuntimeError, ImportError, ValueError) as error:
        print(f"{doing}: {getattr(error, 'strerror', error)}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def start(job: "dict[str, Any]") -> tuple[int, int]:
    """The command's process, and a pipe on which the signals that we get arrive."""
    if LINUX:
        libc.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in signal.SIGCHLD, *STOPS:
        signal.signal(number, lambda *_: None)
    if not (command := os.fork()):
        become_command(job)
    return command, signals


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if LINUX else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):  # it has ended
            continue
    return found


def kill(target: int, number: int = signal.SIGKILL) -> bool:
    try:
        os.kill(target, number)
    except OSError:  # it has ended, or it runs as another user
        return False
    return True


def has_descendants(command: int) -> bool:
    """On Linux each orphan becomes our child, whatever its session. Elsewhere only the process group tells."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return not LINUX and kill(-command, 0)
    return True


def end_descendants(command: int) -> None:
    if has_descendants(command):
        kill(-command)
        while killed := list(filter(kill, children())):
            for child in killed:
                os.waitpid(child, 0)


def has_grown(file: str, size: int) -> bool:
    try:
        return os.stat(file).st_size > size
    except OSError:
        return False


def wait_for(
    command: int, lifeline: int, signals: int, stops: tuple[int, ...], takeover: tuple[str, int] | None = None
) -> int | None:
    """The command's exit code, or None if we are told to stop first."""
    while lifeline not in (ready := select.select([lifeline, signals], [], [], LOOK_SECONDS if takeover else None)[0]):
        if (takeover and has_grown(*takeover)) or (ready and set(os.read(signals, 4096)) & set(stops)):
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    kill(command)
    return None


def launch(lifeline: int) -> int:
    command, signals = start(job := read_job(lifeline))
    try:
        if job["handle"]:  # so that its other end hears at once when the program ends
            os.close(job["handle"])
        code = wait_for(command, lifeline, signals, STOPS, job["takeover"])
        return KILLED if code is None else code
    finally:
        end_descendants(command)


def keep(lifeline: int, stdin: int, output: int) -> None:
    """Run one command in the sandbox. Report its id, then its exit code and whether it left processes, which last."""
    for given, standard in (stdin, 0), (output, 1), (output, 2):
        os.dup2(given, standard)
    os.close(stdin)
    os.close(output)
    command, signals = start(read_job(lifeline))
    try:
        os.closerange(0, 3)
        os.write(lifeline, command.to_bytes(4, "big"))
        if (code := wait_for(command, lifeline, signals, ())) is None:
            return
        os.write(lifeline, bytes([code, has_descendants(command)]))
        while has_descendants(command) and lifeline not in (ready := select.select([lifeline, signals], [], [], 1)[0]):
            if ready:
                os.read(signals, 4096)
    finally:
        end_descendants(command)


def listen_on(ports: list[int]) -> list[int]:
    """Sockets on the sandbox's own loopback. The worker passes their connections on to the machine's."""
    listeners = []
    for port in ports:
        for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            try:
                listener = socket.socket(family)
                listener.bind((address, port))
            except OSError:
                if family == socket.AF_INET:  # a machine may have no IPv6
                    raise
            else:
                listener.listen()
                listeners.append(listener.detach())
    return listeners


def filter_sockets(seccomp: int, program: bytes, unanswered: bytes) -> list[int]:
    """The handle on which the worker answers filtered calls. Inside another such filter there is none.

    Then the program `unanswered` is used, if there is one, and the calls that it filters fail.
    """

    def install(instructions: bytes, flags: int) -> int:
        code = ctypes.create_string_buffer(instructions)
        described = (ctypes.c_uint64 * 2)(len(instructions) // 8, ctypes.addressof(code))
        return int(libc.syscall(seccomp, SET_FILTER, flags, described))

    if (listener := install(program, WITH_LISTENER)) >= 0:
        return [listener]
    if unanswered and install(unanswered, 0) < 0:
        raise OSError(ctypes.get_errno(), "the network cannot be closed")
    return []


def serve(handle: int) -> int:
    setup = read_job(handle)
    control = socket.socket(fileno=handle)
    if LINUX:  # with this name, and deaf to polite signals, we outlive a command's `pkill python`
        libc.prctl(SET_NAME, b"relevo-sandbox", 0, 0, 0)
    for number in STOPS:
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    handles = listen_on(setup["ports"]) + (filter_sockets(*setup["filter"]) if setup["filter"] else [])
    packed = b"".join(each.to_bytes(4, sys.byteorder) for each in handles)
    control.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)] if handles else [])
    while True:
        for each in handles:
            os.close(each)
        if not (sent := control.recvmsg(1, socket.CMSG_SPACE(12))[1]):
            return 0
        handles = list(memoryview(sent[0][2]).cast("i"))
        if not os.fork():
            try:
                control.close()
                keep(*handles)
            finally:
                os._exit(0)


if __name__ == "__main__":
    os._exit({"launch": launch, "serve": serve}[sys.argv[1]](int(sys.argv[2])))
