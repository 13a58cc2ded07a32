"""Text that comes on stdin."""

import os
import select
import stat
from argparse import Namespace

from relevo.cli.output.printing import warn
from relevo.domain.errors import UsageError

MOST_INPUT = 16_000_000  # bytes; more than any text that a run accepts
SILENT_SECONDS = 3


def given_text(arguments: Namespace) -> str:
    return _decoded(_read(impatient=False)) if arguments.text == "-" else str(arguments.text)


def request_text(arguments: Namespace) -> str:
    """TEXT, and then what is piped in. A last word of `-` waits for that however long it takes."""
    text = str(arguments.text)
    if text == "-" or (arguments.has_dash and text.endswith(" -")):
        text, piped = text[:-1].rstrip(), _read(impatient=False)
    elif not _is_piped() or (arguments.plan and (not text or _is_stdin(arguments.plan))):
        return text
    elif select.select([0], [], [], SILENT_SECONDS)[0]:
        piped = _read(impatient=True)
    else:
        advice = "To wait for it, end the command with -. To skip this wait, add </dev/null."
        warn(f"relevo: nothing came on stdin in {SILENT_SECONDS} s, so it is passed over. {advice}")
        return text
    return "\n\n".join(part for part in (text, _decoded(piped)) if part.strip())


def _is_piped() -> bool:
    """A pipe, a socket or a file: not a terminal, nor /dev/null."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISREG(mode)


def _is_stdin(path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(0))  # noqa: PTH110, PTH116


def _read(*, impatient: bool) -> bytes:
    data = bytearray()
    while len(data) <= MOST_INPUT:
        try:
            if not select.select([0], [], [], SILENT_SECONDS if impatient else None)[0]:
                warn("relevo: waiting for the end of what is piped in.")
                impatient = False
            elif piece := os.read(0, 1 << 20):
                data += piece
            else:
                return bytes(data)
        except OSError as error:
            raise UsageError(f"stdin cannot be read ({error.strerror}). Give the text as an argument.") from None
    raise UsageError(f"The input is over {MOST_INPUT:,} bytes. Put it in a file of the workspace, and name it.")


def _decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")
