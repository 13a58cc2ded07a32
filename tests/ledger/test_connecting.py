import subprocess
import sys

import pytest
from support.redis import free_port

from relevo.domain.errors import LedgerError, UsageError
from relevo.ledger import open_store


@pytest.mark.parametrize(
    ("address", "kind", "said"),
    [
        ("relevo:hunter2@127.0.0.1:{closed}/x", LedgerError, "refused. Check that its server is running"),
        ("guarded:hunter2@127.0.0.1:{port}/postgres", UsageError, "password authentication failed.*Check the user"),
        ("127.0.0.1:{port}/postgres?user=guarded&password=hunter2", UsageError, "password authentication failed"),
        ("relevo:hunter2@127.0.0.1:{port}/absent", UsageError, '"absent" does not exist. Create it'),
        ("relevo:hunter2@127.0.0.1:port/x", UsageError, "cannot be read"),
        ("relevo:hunter2@127.0.0.1:99999/x", UsageError, "cannot be read"),
        ("relevo:hunter2@127.0.0.1:{port}/x?sslmode=hunter2", UsageError, "cannot be read"),
        *((f"relevo:x{sign}hunter2@127.0.0.1:{{port}}/x", UsageError, "percent-encoded") for sign in "@/?#["),
    ],
)
async def test_a_database_that_cannot_be_used_gets_one_line_with_no_password(tmp_path, postgres, address, kind, said):
    with pytest.raises(kind, match=said) as raised:
        await open_store(tmp_path, "postgresql://" + address.format(port=postgres.port, closed=free_port()))
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)


async def test_a_missing_driver_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(UsageError, match="`postgres` extra"):
        await open_store(tmp_path, f"postgresql://127.0.0.1:{free_port()}/x")


def test_a_first_use_outlasts_a_slow_import(tmp_path, postgres):
    program = """
import asyncio, sys, time
from relevo.ledger import open_store
from relevo.ledger.stores import postgres_connection

class BusyMachine:
    def find_spec(name, path, target=None):
        if name == "pgqueuer.domain":
            time.sleep(1.5)

async def main():
    store = await open_store(None, sys.argv[1])
    print(*await store.read(lambda tx: tx.one("SHOW idle_in_transaction_session_timeout")))
    await store.close()

postgres_connection._SESSION["idle_in_transaction_session_timeout"] = "1s"
sys.meta_path.insert(0, BusyMachine)
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, postgres.database()]
    done = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=False)
    assert done.stdout == "1s\n", done.stderr
