"""Bringing a ledger up to date: each numbered file in `migrations/` runs once.

What SQL cannot say is the `upgrade(tx)` of `migrations/format<N>.py`, which follows the SQL of its number.
"""

import re
from importlib import import_module
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.ledger.store import Store, Tx

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))


async def migrate(store: Store) -> None:
    if await store.read(_version) < len(MIGRATIONS):
        await store.write(_upgrade)


async def _version(tx: Tx) -> int:
    row = await tx.one("SELECT MAX(version) FROM migrations") if await tx.has_table("migrations") else None
    version = int(row[0]) if row else 0
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The ledger has format {version}, and this Relevo reads up to {len(MIGRATIONS)}. Upgrade Relevo."
        )
    return version


async def _upgrade(tx: Tx) -> None:
    await tx.serialize("migrations")
    done = await _version(tx)
    for version, path in enumerate(MIGRATIONS[done:], done + 1):
        for statement in re.sub(r"--.*", "", path.read_text()).split(";")[:-1]:
            await tx.define(statement)
        if path.with_name(f"format{version}.py").exists():
            await import_module(f"{__package__}.migrations.format{version}").upgrade(tx)
        await tx.execute("INSERT INTO migrations (version) VALUES ($1)", version)
