"""Images and PDFs as a model is shown them. They are known by their first bytes, whatever their names."""

import re
from typing import NamedTuple

from relevo.domain.errors import ToolError
from relevo.domain.threads import in_thread
from relevo.tools import images
from relevo.tools.context import ToolContext
from relevo.tools.images import Picture
from relevo.tools.paging import PAGE_BYTES

MOST_BYTES = 30_000_000
TOO_LARGE = f"It is over {MOST_BYTES // 10**6} MB. Make it smaller."
HEAD_BYTES = 1024
PAGES_AT_ONCE = 10
PAGES_ATTACHED = 100
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")


class Shown(NamedTuple):
    text: str
    pictures: list[Picture]


def is_media(data: bytes) -> bool:
    return bool(images.SIGNATURE.match(data[:HEAD_BYTES]) or _PDF.match(data[:HEAD_BYTES]))


async def show(data: bytes, pages: tuple[int, int] | None = None) -> Shown:
    """Of a PDF, `pages` gives the first and how many. Without it, the PDF is shown whole."""
    if len(data) > MOST_BYTES:
        raise ToolError(TOO_LARGE)
    if not _PDF.match(data[:HEAD_BYTES]):
        picture, size = await in_thread(images.picture_of, data)
        return Shown(f"[An image of {size}: {picture.image.address}]", [picture])
    from relevo.tools import pdf

    if pages is None:
        found = await pdf.read(data, 1, PAGES_ATTACHED, whole=True)
    else:
        found = await pdf.read(data, pages[0], min(pages[1], PAGES_AT_ONCE), whole=False, characters=PAGE_BYTES // 2)
    if not found.pages:
        raise ToolError(f"It has only {found.total:,} pages. In a PDF, `offset` and `limit` count pages.")
    parts = []
    for page in found.pages:
        pictured = f", also shown as an image: {page.picture.image.address}" if page.picture else ""
        parts.append(f"[Page {page.number} of {found.total}{pictured}]\n{page.text}")
    if (last := found.pages[-1].number) < found.total:
        parts.append(f"[More pages follow: offset={last + 1}.]")
    return Shown("\n\n".join(parts), [page.picture for page in found.pages if page.picture])


async def show_to_agent(data: bytes, pages: tuple[int, int], context: ToolContext) -> str:
    """The text of a tool's result, whose images are put in `context`."""
    shown = await show(data, pages)
    for picture in shown.pictures:
        await context.artifacts.save_image(picture.image.address, picture.data)
    context.images += [picture.image for picture in shown.pictures]
    return shown.text
