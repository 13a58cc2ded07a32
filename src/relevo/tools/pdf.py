"""A PDF as each page's text, and a picture of each page that has more than text.

Any model can read that, and its tokens are known before it is sent. PDFium runs in a process of its own, so that a file
which hangs or crashes it fails alone.
"""

import asyncio
import sys
from contextlib import suppress

import msgspec

from relevo.domain.errors import ToolError
from relevo.domain.text import clean
from relevo.tools.images import Picture, as_jpeg

SECONDS = 60
PAGE_SIDE = 1400  # pixels, at which small print can still be read
PAGE_BYTES = 170_000  # so that a hundred pages fit in one request
MOST_CHARACTERS = 1_000_000
PLAIN_RULES = 2  # lines, such as those of a header and a footer, that make no drawing


class Page(msgspec.Struct, frozen=True):
    number: int
    text: str
    picture: Picture | None


class Pages(msgspec.Struct, frozen=True):
    total: int = 0
    pages: list[Page] = []
    fault: str = ""


async def read(data: bytes, first: int, count: int, *, whole: bool, characters: int = MOST_CHARACTERS) -> Pages:
    """Up to `count` pages from `first`, ending with the one that passes `characters`. If `whole`, all or none."""
    command = sys.executable, "-P", "-m", __name__, *map(str, (first, count, characters, int(whole)))
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL)
    try:
        async with asyncio.timeout(SECONDS):
            output, _ = await process.communicate(data)
    except TimeoutError:
        raise ToolError(f"It took over {SECONDS} s to read. Take fewer pages of it.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise ToolError("It is a PDF that cannot be read. Save it again.")
    if (found := msgspec.json.decode(output, type=Pages)).fault:
        raise ToolError(found.fault)
    return found


def _pages(data: bytes, first: int, count: int, characters: int, whole: int) -> Pages:
    import pypdfium2  # type: ignore[import-untyped]
    from pypdfium2 import raw

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            return Pages(fault="It is a PDF with a password. Save a copy without one.")
        return Pages(fault="It is a damaged PDF. Save it again.")
    document.init_forms()  # or what was filled in is not drawn
    total, pages = len(document), []
    if whole and total > count:
        return Pages(fault=f"It has {total:,} pages, and the most is {count}. Put it in the workspace, and name it.")
    for number in range(first, min(first + count, total + 1)):
        page = document[number - 1]
        text = clean(page.get_textpage().get_text_bounded()).replace("\r\n", "\n").strip()
        kinds = [each.type for each in page.get_objects()]
        is_drawn = raw.FPDF_PAGEOBJ_IMAGE in kinds or kinds.count(raw.FPDF_PAGEOBJ_PATH) > PLAIN_RULES
        notes = raw.FPDFPage_GetAnnotCount(page)
        is_marked = any(
            raw.FPDFAnnot_GetSubtype(raw.FPDFPage_GetAnnot(page, at)) != raw.FPDF_ANNOT_LINK for at in range(notes)
        )
        picture = None
        if is_drawn or is_marked or (kinds and not text):
            scale = PAGE_SIDE / max(page.get_size())
            drawing = page.render(scale=scale, rev_byteorder=True, prefer_bgrx=True)  # which Pillow need not copy
            image, encoded = as_jpeg(drawing.to_pil(), PAGE_BYTES)
            picture = Picture(msgspec.structs.replace(image, has_text=bool(text)), encoded)
        pages.append(Page(number, text, picture))
        if (characters := characters - len(text)) < 0:
            break
    return Pages(total, pages)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_pages(sys.stdin.buffer.read(), *map(int, sys.argv[1:]))))
