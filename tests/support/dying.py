"""`relevo`, killed right after its Nth commit: python dying.py N ARGUMENTS…"""

import os
import signal
import sys
from itertools import count

from relevo.cli.main import main
from relevo.ledger.stores.sqlite import SqliteStore

fatal, commits, commit = int(sys.argv[1]), count(1), SqliteStore._commit


async def commit_and_die(store, batch):
    await commit(store, batch)
    if next(commits) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


SqliteStore._commit = commit_and_die
sys.exit(main(sys.argv[2:]))
