from contextlib import aclosing

from support.provider import Answer, call

from relevo.api.doctor import examine


async def live(site):
    async with aclosing(examine(site.workspace, site.env, live=True)) as findings:
        return await anext(finding async for finding in findings if finding.part == "live")


async def test_one_call_is_made_with_the_roots_tools_and_its_cost_is_told(site, provider):
    site.configure('[models."openai/scripted"]\ninput_price = 2.0\noutput_price = 10.0')
    provider.on("", call("write_file", path="a.txt", content="x"))
    finding = await live(site)
    (request,) = provider.requests
    cost = (request.input_tokens * 2 + request.output_tokens * 10) / 1e6
    assert finding.health == "ok" and f"${cost:.4f}" in finding.lines[0]
    assert {"delegate", "shell", "fetch"} <= set(request.tools) and site.read("a.txt") is None


async def test_a_refusal_is_told_and_not_tried_again(site, provider):
    provider.on("", Answer(status=503))
    assert (await live(site)).health == "broken" and len(provider.requests) == 1


async def test_the_call_is_counted_in_what_was_spent(site, provider):
    site.configure('[models."openai/scripted"]\ninput_price = 2.0\noutput_price = 10.0')
    provider.on("", "OK")
    finding = await live(site)
    (spent,) = site.json("cost", "--by", "model")
    assert spent["key"] == "openai/scripted" and spent["cost_usd"] > 0
    assert f"${spent['cost_usd']:.4f}" in finding.lines[0]
