"""Images, PDFs and text files, attached to a request or read by an agent."""

import sqlite3

import pytest
from PIL import Image
from support.conversations import on_every_wire
from support.media import image, pdf
from support.provider import Answer, call, calls
from support.sdk_types import conforms, request_type
from support.site import task

from relevo.domain.errors import UsageError
from relevo.ledger import FILE
from relevo.ledger.rows import decompressed

NO_VISION = Answer(status=400, code="invalid_request_error", message="This model does not support image input.")


def sizes(request):
    return [each.size for each in request.images]


@on_every_wire
async def test_attached_and_read_files_reach_the_model(site, provider, model):
    site.write("b.dat", image("WEBP", (20, 10))), site.write("c.pdf", pdf("heron", "egret", drawn=[2]))
    provider.on("[root]", calls(("read_file", {"path": "b.dat"}), ("read_file", {"path": "c.pdf"})), "Seen.")
    notes = ("notes.txt", "\ufeffcrane\r\n".encode("utf-16-le"))
    result = await site.run(model=model, attach=[site.write("a.png", image()), notes])
    first, last = provider.requests
    assert result.answer == "Seen." and "# Attached: notes.txt\n\ncrane" in first.prompt
    assert sizes(last) == [(40, 30), (20, 10), (1082, 1400)]
    assert "[Page 1 of 2]\nheron" in last.results[1] and "egret" in last.results[1]
    assert conforms(last.body, request_type(last.path))


async def test_an_image_is_stored_once_and_outlasts_a_wait_and_a_follow_up(site, provider):
    shot = site.write("a.png", image())
    provider.on("[root]", call("read_file", path="a.png"), call("ask_human", question="Red?"), "Red.")
    waiting = await site.run(attach=shot)
    shot.unlink()
    async with site.relevo() as relevo:
        await (await relevo.answer(waiting.questions[0].id, "yes")).result()
    await site.run("And now?", session=waiting.session_id)
    assert [len(request.images) for request in provider.requests] == [1, 2, 2, 2]
    with sqlite3.connect(site.home / FILE) as ledger:
        bodies = ledger.execute("SELECT body FROM artifacts UNION ALL SELECT body FROM messages").fetchall()
    assert sum(decompressed(body).count(b"iVBORw0KGgo") for (body,) in bodies) == 1


async def test_compaction_hides_images_that_were_read_and_keeps_the_attached_one(site, provider):
    site.configure('[models."openai/scripted"]\ncontext_window = 16000')
    for number in range(8):
        site.write(f"{number}.png", image(size=(1400, 1000 + number)))
    provider.on("[root]", *(call("read_file", path=f"{number}.png") for number in range(8)), "Seen.")
    assert (await site.run(attach=[("a.png", image())])).answer == "Seen."
    last = sizes(provider.requests[-1])
    assert (last[0], last[-1]) == ((40, 30), (1400, 1007)) and len(last) < 9


async def test_an_image_that_the_budget_cannot_cover_is_not_sent(site, provider):
    provider.on("[root]", "Seen.")
    result = await site.run(attach=[("a.png", image(size=(2000, 2000)))], max_tokens=15_000)
    assert result.status != "complete" and not provider.requests


async def test_a_photo_is_turned_upright_and_scaled_down(site, provider):
    (exif := Image.Exif())[0x0112] = 6
    provider.on("[root]", "Seen.")
    await site.run(attach=[("a.JPG", image("JPEG", (4000, 3000), exif=exif)), ("b", image(mode="I;16", colour=32768))])
    assert sizes(provider.requests[0]) == [(1500, 2000), (40, 30)] and "3000x4000" in provider.requests[0].prompt
    assert provider.requests[0].images[1].getpixel((0, 0)) == (128, 128, 128)


async def test_a_long_pdf_is_read_by_pages(site, provider):
    site.write("a.pdf", pdf(*(f"heron {number}" for number in range(1, 13))))
    provider.on("[root]", *(call("read_file", path="a.pdf", offset=first) for first in (1, 11, 13)), "Read.")
    await site.run()
    first, second, third = provider.requests[-1].results
    assert first.endswith("heron 10\n\n[More pages follow: offset=11.]") and second.endswith("heron 12")
    assert "only 12 pages" in third


async def test_a_model_that_refuses_images_goes_on_without_those_it_read(site, provider):
    site.write("a.png", image())
    provider.on("[root]", call("read_file", path="a.png"), lambda request: NO_VISION if request.images else "Blind.")
    assert (await site.run()).answer == "Blind." and "cannot be shown" in provider.requests[-1].text


async def test_an_attached_image_is_never_left_out_in_silence(site, provider):
    provider.on("[root]", lambda request: NO_VISION if request.images else "Blind.")
    result = await site.run(attach=[("a.png", image())])
    assert result.status == "failed" and "can see the attached" in str(result.gaps)


async def test_a_model_that_refuses_images_still_reads_an_attached_pdf(site, provider):
    provider.on("[root]", lambda request: NO_VISION if request.images else "Read.")
    assert (await site.run(attach=[("a.pdf", pdf("heron", drawn=[1]))])).answer == "Read."
    assert "heron" in provider.requests[-1].prompt


async def test_secrets_in_attached_text_are_masked(site, provider):
    provider.on("[root]", "Seen.")
    key = site.env["OPENAI_API_KEY"]
    await site.run(attach=[("a.txt", key.encode()), ("b.pdf", pdf(key))])
    assert key not in provider.requests[0].text


REFUSED = {
    "damaged image": lambda: [("a.png", image(size=(400, 400))[:80])],
    "damaged PDF": lambda: [("a.pdf", b"%PDF-1.7\nnothing")],
    "101 pages": lambda: [("a.pdf", pdf(*"x" * 101))],
    "50,000,000 pixels": lambda: [("a.png", image(size=(8000, 7000), mode="1", colour=0))],
    "30 MB": lambda: [("a.txt", b"x" * 30_000_001)],
    "1,000,000 characters": lambda: [("a.txt", b"x" * 1_000_001)],
    "is not text": lambda: [("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0")],
    "up to 20 files": lambda: [("a.txt", b"x")] * 21,
    "No such file": lambda: ["nowhere.png"],
    "a folder": lambda: ["."],
    "takes paths": lambda: [b"bytes with no name"],
}


@pytest.mark.parametrize("cause", REFUSED)
async def test_a_file_that_cannot_be_sent_is_refused_before_any_call(site, provider, cause):
    with pytest.raises(UsageError, match=cause):
        await site.run(attach=REFUSED[cause]())
    assert not provider.requests


async def test_files_are_refused_where_no_root_agent_would_read_them(site):
    with pytest.raises(UsageError, match="root agent"):
        await site.run("", plan=[task("job")], attach=[("a.txt", b"x")])
