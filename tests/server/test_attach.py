import base64

from support.media import image
from support.server import served


async def test_a_file_comes_as_bytes_and_never_as_a_path(fleet, provider):
    provider.on("[root]", "Red.")
    async with served(fleet) as client:
        await client.do("/sessions", 400, task="[root]", attach=[str(fleet.write("a.png", image()))])
        file = {"name": "a.png", "data": base64.b64encode(image(size=(5, 5))).decode()}
        await client.until((await client.do("/sessions", 202, task="[root]", attach=[file]))["run_id"], "complete")
    assert [each.size for each in provider.requests[0].images] == [(5, 5)]
