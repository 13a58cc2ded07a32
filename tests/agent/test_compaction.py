import sqlite3
from contextlib import closing
from random import Random

import pytest
from support.provider import Answer, call, calls

from relevo import tool
from relevo.agent.probes import PROBE

TASK = "[root] Read everything, and keep this very sentence."
SUMMARY = "The agent's task:"  # only a request for a summary starts so


@tool(read_only=True)
async def page(number: int, size: int = 4000) -> str:
    return f"Page {number}: " + Random(number).randbytes(size // 2).hex(" ", 3)[:size]


def turns(count, reply):
    """Counts its own turns, since compaction removes them from the history."""
    made = iter(range(count))
    return lambda request: "Done." if (number := next(made, None)) is None else reply(number)


@pytest.fixture(autouse=True)
def small_window(site):
    site.configure('[models."openai/scripted"]\ncontext_window = 12000')


def talkative(number):
    return Answer(
        f"Thought {number}. " + "I reason at length. " * 150, calls=[("page", {"number": number, "size": 50})]
    )


async def test_old_output_is_hidden_before_anything_is_summarised(site, provider):
    provider.on(SUMMARY, "Unwanted.")
    provider.on("[root]", turns(30, lambda number: call("page", number=number)))
    assert (await site.run(TASK, tools=[page])).status == "complete"
    last = provider.requests[-1]
    assert not provider.of(SUMMARY) and max(each.input_tokens for each in provider.requests) < 12_000 * 0.85
    assert len(last.results) == 30 and "hidden" in last.results[0] and last.results[-1].startswith("Page 29")


@pytest.mark.parametrize("summary", ["Notes that omit the task.", Answer(status=400, message="Summary refused!"), " "])
async def test_the_task_stays_word_for_word_whatever_the_summary_call_does(site, provider, summary):
    provider.on(SUMMARY, summary)
    provider.on("[root]", turns(30, talkative))
    result = await site.run(TASK, tools=[page])
    last = provider.requests[-1]
    assert (result.status, last.prompt, result.usage.total_tokens) == ("complete", TASK, provider.billed)
    assert provider.of(SUMMARY) and "Summary refused" not in last.text and "Thought 29" in last.text
    assert ("Notes that omit" if summary == "Notes that omit the task." else "Agent: Thought") in last.text
    assert max(each.input_tokens for each in provider.of("[root]")) < 12_000


async def test_a_summary_waits_out_an_outage_rather_than_forget(site, provider):
    site.env["RELEVO_MODEL_RETRIES"] = "0"
    provider.on(SUMMARY, lambda request: "What was found." if provider.of(PROBE) else Answer(status=529))
    provider.on("[root]", turns(30, talkative))
    assert (await site.run(TASK, tools=[page])).status == "complete"
    assert not any("Agent: Thought" in each.text for each in provider.of("[root]"))
    assert "What was found." in provider.requests[-1].text


async def test_each_of_ten_parallel_calls_keeps_a_result(site, provider):
    provider.on("[root]", calls(*(("page", {"number": n, "size": 9000}) for n in range(10))), "Done.")
    assert (await site.run(TASK, tools=[page])).status == "complete"
    last = provider.requests[-1]
    assert [text.split(":")[0] for text in last.results] == [f"Page {n}" for n in range(10)]
    assert last.input_tokens < 12_000


async def test_a_window_smaller_than_we_knew_is_met_by_compacting(site, provider):
    reading = turns(8, lambda number: call("page", number=number))
    too_long = Answer(status=400, code="context_length_exceeded", message="maximum context length exceeded")
    provider.on("[root]", lambda request: too_long if request.size > 24_000 else reading(request))
    assert (await site.run(TASK, tools=[page])).status == "complete"


async def test_a_task_larger_than_the_window_is_never_cut_in_silence(site, provider):
    result = await site.run("[root] " + "word " * 20_000)
    assert (result.status, provider.requests) == ("failed", []) and "context_window" in result.error


async def test_twice_the_turns_take_about_twice_the_ledger(site, provider):
    sizes = []
    for count in (0, 100, 200):
        provider.on("[root]", turns(count, lambda number: call("page", number=number)))
        assert (await site.run(TASK, tools=[page], max_turns=300)).status == "complete"
        with closing(sqlite3.connect(site.home / "ledger.sqlite")) as ledger:
            sizes.append(ledger.execute("PRAGMA page_count").fetchone()[0])
    assert 1.7 < (sizes[2] - sizes[1]) / (sizes[1] - sizes[0]) < 2.3
