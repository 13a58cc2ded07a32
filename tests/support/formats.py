"""Dumps of the ledger's released formats, and the script of the small one in SQL. `freeze.py` makes new ones."""

import re
from pathlib import Path

from support.provider import Answer, call
from support.site import delegate, task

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
