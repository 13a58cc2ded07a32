from support import programs
from support.media import image


async def test_claude_code_sees_an_image_that_our_tool_reads(site, provider):
    programs.install(site, provider)
    site.write("a.png", image())
    provider.on("[job]", programs.uses("claude-code", "read_file", path="a.png"), "Red.")
    assert (await site.run("[job]", agent="claude-code")).answer == "Red."
    assert [each.size for each in provider.requests[-1].images] == [(40, 30)]
