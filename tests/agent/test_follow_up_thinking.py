"""Signed thinking is part of the cached prefix, and is refused if anything before it has changed."""

import pytest
from support.conversations import MESSAGES, RESPONSES
from support.provider import Answer, call


def thoughts(request):
    return str(request.body).count("signed-")


@pytest.mark.parametrize("model", [MESSAGES, RESPONSES])
async def test_a_follow_up_keeps_thinking_until_the_tools_change(site, provider, model):
    thinks, ask = Answer("So.", thinking="Hm."), call("ask_human", question="Sure?")
    provider.on("[root]", thinks, ask, thinks, thinks, thinks, thinks)
    session = (await site.run(model=model)).session_id
    waiting = await site.run("Again.", model=model, session=session)
    async with site.relevo() as relevo:
        await (await relevo.answer(waiting.questions[0].id, "yes")).result()
    for read_only in (False, True, True):
        await site.run("Again.", model=model, session=session, read_only=read_only)
    assert list(map(thoughts, provider.requests)) == [0, 1, 1, 2, 0, 1]
