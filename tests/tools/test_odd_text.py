import pytest
from support.provider import call

from relevo import tool


@pytest.mark.parametrize("value", ["a\ud800\0", ["a\ud800\0"], "a\ud800\0" * 20_000], ids=["text", "json", "long"])
async def test_a_result_with_nul_or_half_a_surrogate_pair_reaches_the_model_as_text(site, provider, value):
    provider.on("", call("odd"), "Done.")
    async with site.relevo(tools=[tool(lambda: value, name="odd", read_only=True)]) as relevo:
        assert (await relevo.run("Go.")).status == "complete"
    assert "a�" in provider.requests[-1].results[0]
