import re
from dataclasses import replace

import pytest
from support.caching_provider import CachingProvider
from support.media import image
from support.provider import Answer, call

from relevo import tool

WARNING = "After your next reply, tool output older than 10 turns is hidden"


@pytest.fixture
def provider():
    with CachingProvider() as scripted:
        yield scripted


@pytest.fixture(autouse=True)
def low_threshold(site):
    site.configure("hide_output_above = 20000")


@tool(read_only=True)
async def page(number: int, size: int = 2000) -> str:
    return f"Page {number}: " + "word " * (size // 5)


def pages(count, **more):
    return [call("page", number=n, **more) for n in range(count)]


def read_the_first_again(request):
    return call("read_file", path=re.search(r"artifact:[^\]]+", request.results[0])[0])


def has_hidden(request):
    return any("Output hidden" in result for result in request.results)


async def test_old_output_is_hidden_after_a_warning_and_ten_turns_stay(site, provider):
    provider.on("[root]", *pages(45), "Done.")
    assert (await site.run(tools=[page])).status == "complete"
    first = next(filter(has_hidden, provider.requests))
    warned = provider.requests[first.number - 1]
    assert WARNING in warned.results[-1] and provider.bills[warned.number].input > 19_900
    assert ["Page" in result for result in first.results] == [False] * (first.number - 10) + [True] * 10
    later = provider.bills[first.number :]
    assert [bill.read for bill in later[1:]] == [bill.input for bill in later[:-1]], "the cache holds again"


async def test_nothing_is_hidden_that_would_cost_more_to_cache_anew(site, provider):
    provider.on("[root]", *pages(16, size=8000), "Done.")
    await site.run(tools=[page])
    assert provider.bills[-1].input > 30_000 and not any(map(has_hidden, provider.requests))


@pytest.mark.parametrize("has_files", [True, False])
async def test_a_hidden_result_can_be_read_again(site, provider, has_files):
    provider.on("[root]", *pages(45), read_the_first_again, call("read_file", path="a.txt"), "Done.")
    site.write("a.txt", "A file.")
    async with site.relevo(tools=[page], **{} if has_files else {"workspace": None}) as relevo:
        await relevo.run("[root]")
    again, file = provider.requests[-1].results[-2:]
    assert "Page 0: word word" in again and ("A file." in file) == has_files


@pytest.mark.parametrize("has_files", [True, False])
async def test_a_follow_up_keeps_the_cache_and_can_read_what_was_hidden(site, provider, has_files):
    steps = [*pages(44), Answer(calls=call("page", number=44).calls, thinking="Hm."), "Done."]
    provider.on("[root]", *steps, read_the_first_again, "Done again.")
    async with site.relevo(tools=[page], **{} if has_files else {"workspace": None}) as relevo:
        await relevo.run("And the first page?", session=(await relevo.run("[root]")).session_id)
    assert "Page 0: word word" in provider.requests[-1].results[-1]
    assert provider.bills[-2].read == provider.bills[-3].input


async def test_a_follow_up_gives_no_call_the_address_of_an_earlier_one(site, provider):
    site.env["RELEVO_HIDE_OUTPUT_ABOVE"] = "6000"
    steps = [replace(each, ids=("same",)) for each in pages(50)]
    provider.on("[root]", *steps[:44], "Done.", *steps[44:], "Done again.")
    async with site.relevo(tools=[page]) as relevo:
        run = await relevo.start("Go on.", session=(await relevo.run("[root]")).session_id)
        assert (await run.result()).answer == "Done again."
    assert len(provider.requests[-1].results) == 50 and not provider.refused  # it refuses a repeated id


async def test_a_hidden_image_can_be_seen_again(site, provider):
    def see_it_again(request):
        assert not request.images
        return call("read_file", path=re.search(r"artifact:image[^\]]+", request.results[-1])[0])

    site.write("a.png", image(size=(400, 300)))
    provider.on("[root]", call("read_file", path="a.png"), *pages(45), read_the_first_again, see_it_again, "Done.")
    await site.run(tools=[page])
    assert [each.size for each in provider.requests[-1].images] == [(400, 300)]
