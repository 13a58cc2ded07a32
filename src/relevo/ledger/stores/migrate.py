"""Bringing a ledger up to date: each numbered file in `migrations/` runs once.

What SQL cannot say is the `upgrade(tx)` of `migrations/format<N>.py`, which follows the SQL of its number.
"""

import logging
import os
import re
import sqlite3
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from relevo.domain.errors import LedgerError, UsageError
from relevo.domain.threads import in_thread
from relevo.ledger import workers
from relevo.ledger.store import Store, Tx

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
MOST_NAMED = 10


async def migrate(store: Store, home: Path, file: Path | None) -> None:
    """`file` is the ledger's, if it is one."""
    if await store.read(_version) < len(MIGRATIONS) and (copy := await store.write(_upgrade, home, file)):
        logging.getLogger("relevo").warning(
            "The ledger is now in format %d. A copy from before is %s: delete it once you will not go back.",
            *(len(MIGRATIONS), copy),
        )


async def _version(tx: Tx) -> int:
    row = await tx.one("SELECT MAX(version) FROM migrations") if await tx.has_table("migrations") else None
    version = int(row[0]) if row else 0
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The ledger has format {version}, and this Relevo reads up to {len(MIGRATIONS)}. Upgrade Relevo."
        )
    return version


async def _upgrade(tx: Tx, home: Path, file: Path | None) -> Path | None:
    """Returns the copy, if it made one."""
    await tx.take_long()
    await tx.serialize("migrations")
    done, copy = await _version(tx), None
    if 0 < done < len(MIGRATIONS):  # another process may have been first
        await _refuse_beside_workers(tx, home, done)  # without holding them up
        await tx.shut_out("sessions", "runs", "workers")
        await _refuse_beside_workers(tx, home, done)  # one may have just started
        copy = await in_thread(_copy, file, done) if file else None
    for version, path in enumerate(MIGRATIONS[done:], done + 1):
        for statement in re.sub(r"--.*", "", path.read_text()).split(";")[:-1]:
            await tx.define(statement)
        if path.with_name(f"format{version}.py").exists():
            await import_module(f"{__package__}.migrations.format{version}").upgrade(tx)
        await tx.execute("INSERT INTO migrations (version) VALUES ($1)", version)
    return copy


async def _refuse_beside_workers(tx: Tx, home: Path, version: int) -> None:
    live = []
    for worker, seen, expires in await tx.all("SELECT id, seen, expires FROM workers ORDER BY id"):
        here = workers.lives_here(home, worker)
        if workers.holds(tx, seen, expires) if here is None else here:
            live.append(worker)
    if live:
        more = f" and {len(live) - MOST_NAMED} more" if len(live) > MOST_NAMED else ""
        raise UsageError(
            f"The ledger must go from format {version} to {len(MIGRATIONS)}, but an older Relevo is working on it:"
            f" {', '.join(live[:MOST_NAMED])}{more} (each name starts with its host and process id)."
            " Let it finish or stop it with Ctrl-C or SIGTERM, then try again. Its runs can go on afterwards."
        )


def _copy(file: Path, version: int) -> Path:
    """The caller holds the write lock, so this is the last state in that format, and nobody else is copying."""
    copy = file.with_stem(f"{file.stem}-format-{version}")
    draft = copy.with_suffix(".part")
    try:
        draft.unlink(missing_ok=True)  # left by a kill
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(draft)) as target:
            target.execute("PRAGMA journal_mode = OFF")
            source.backup(target)
        _sync(draft)
        _sync(draft.replace(copy).parent)
    except (OSError, sqlite3.Error) as error:
        with suppress(OSError):
            draft.unlink()
        raise LedgerError(
            f"The ledger must be copied to {copy} before its format changes, and that failed: {error}."
            f" It is as it was. Make room for {file.stat().st_size / 1e6:,.1f} MB there, then try again."
        ) from None
    return copy


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
