"""The `relevo` command: parse the arguments, run one command, and turn errors into a message and an exit status."""

import asyncio
import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from threading import Thread

from relevo.cli.arguments import parse
from relevo.cli.output.printing import say_json, warn
from relevo.domain.errors import LedgerError, NotFoundError, RelevoError, UsageError
from relevo.domain.text import clean

KINDS = (  # the first that fits names an error in JSON
    (NotFoundError, "not_found"),
    (UsageError, "usage"),
    (LedgerError, "ledger"),
    (RelevoError, "failed"),
    (OSError, "system"),
    (Exception, "internal"),
)


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(100_000)  # at the default, start-up walks the modules that it has loaded again and again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does: no locale may cost a paid answer
    words = sys.argv[1:] if argv is None else argv
    try:
        arguments = parse(words)
        module, _, name = arguments.handler.partition(":")
        if module == "run" and not vars(arguments).get("detach"):
            _begin_importing_aiohttp()
        command = getattr(import_module(f"relevo.cli.commands.{module}"), name)  # only this command's code is loaded
        gc.freeze()
        status: int = asyncio.run(command(arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 141
    except Exception as error:  # noqa: BLE001 - every error is reported
        _report(error, as_json="--json" in takewhile(lambda word: word != "--", words))  # parsing may be what failed
        return 2 if isinstance(error, UsageError) else 1
    finally:
        _drop_unwritable_output()
    return status


def _begin_importing_aiohttp() -> None:
    """Half of that import is OpenSSL reading the certificates, and only that half can go on beside our own imports."""
    thread = Thread(target=import_module, args=["aiohttp"], name="relevo-import")
    thread.start()
    while thread.is_alive() and "aiohttp.connector" not in sys.modules:  # where that half begins
        thread.join(0.002)


def _report(error: Exception, *, as_json: bool) -> None:
    kind = next(name for family, name in KINDS if isinstance(error, family))
    message = f"{type(error).__name__}: {error}" if kind == "internal" else str(error)
    if as_json:
        with suppress(OSError):  # stdout may be what failed
            say_json({"error": clean(message), "kind": kind})
    warn("".join(traceback.format_exception(error)).rstrip() if kind == "internal" else f"relevo: {message}")


def _drop_unwritable_output() -> None:
    """Or what is left in stdout's buffer fails again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
