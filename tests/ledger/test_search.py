"""Listing runs across workspaces."""

from itertools import product

from relevo.domain.options import Options
from relevo.domain.overview import Wanted
from relevo.domain.runs import Request
from relevo.ledger import runs, search


async def test_every_filter_pages_through_the_same_runs_as_reading_them_all(ledger):
    made = list(product(("/a", None, "/b"), ("fix it", "Test it"), ("queued", "cancelled")))
    for number, (workspace, text, status) in enumerate(made):
        ledger.now += number % 2  # so that some are as old as others
        await ledger.write(runs.create, f"a{number:02}", Request(text=text, workspace=workspace, options=Options()))
        if status == "cancelled":
            await ledger.write(runs.cancel, f"a{number:02}")
    statuses = (), ("cancelled",), ("queued", "complete")
    for places, words, wanted_statuses in product((None, ["/b", "/a"]), (" ", "TEST", "!" * 60_000), statuses):
        wanted, found = Wanted(words=words, statuses=frozenset(wanted_statuses)), []
        while page := await ledger.read(search.results, wanted, 5, found[-1] if found else None, places):
            found += [result.run_id for result in page]
        assert found[::-1] == [
            f"a{number:02}"
            for number, (workspace, text, status) in enumerate(made)
            if workspace in (places or [workspace])
            and words.lower() in text.lower()
            and status in (wanted_statuses or [status])
        ]
