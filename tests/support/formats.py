"""Dumps of the ledger's released formats. Before a new migration is released, add one: python -m support.formats"""

import asyncio
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from support.provider import Answer, Provider, call
from support.site import Site, delegate, task

from relevo.ledger.stores.migrate import MIGRATIONS
from relevo.ledger.stores.postgres import PostgresStore
from relevo.ledger.stores.sqlite import SqliteStore

FOLDER = Path(__file__).parents[1] / "ledger" / "formats"


def script(provider):
    plan = delegate(task("first"), task("second", depends_on=["first"]))
    provider.on("[finished]", plan, "Both agree.", "Quite sure.", "Still so.")
    provider.on("[waiting]", call("ask_human", question="Which port?", options=["80", "443"]), "It listens.")
    provider.on("[second]", "Confirmed.")
    provider.on("[first]", Answer("Found.", fill_output=True))  # which leaves a small budget nothing for the second


async def restore(dump, home, database_url):
    """Make the ledger as the release that wrote `dump` left it."""

    async def load(tx):
        for statement in dump.read_text().split(";\n")[:-1]:
            if statement.startswith("CREATE"):
                await tx.define(statement)
            else:
                await tx.execute(re.sub(r"\bX'(\w*)'", r"'\\x\1'", statement) if database_url else statement)

    store = await (PostgresStore.open(database_url) if database_url else SqliteStore.open(home / "ledger.sqlite"))
    await store.write(load)
    await store.close()


async def _fill(site):
    async with site.relevo(workspace=None) as relevo:
        finished = await relevo.run("[finished]", key="finished")
        await relevo.run("Are you sure?", session=finished.session_id)
        await relevo.run("[waiting]", key="waiting")
        plan = [task("first"), task("second", depends_on=["first"])]
        await relevo.run(plan=plan, key="partial", max_tokens=8000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        script(provider)
        with patch("socket.gethostname", lambda: "host"):
            asyncio.run(_fill(site))
        with closing(sqlite3.connect(site.home / "ledger.sqlite")) as ledger:
            statements = [re.sub(r" +\n", "\n", each) for each in ledger.iterdump()][1:-1]
    with (FOLDER / f"{len(MIGRATIONS):04}.sql").open("x") as file:  # a released format's dump never changes
        print(*statements, sep="\n", file=file)
