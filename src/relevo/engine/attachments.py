"""The files that come with a request. They are read when it is made, so no worker needs their paths."""

import asyncio
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from relevo.domain.errors import ToolError, UsageError
from relevo.domain.messages import Attachment
from relevo.domain.text import clean, line
from relevo.domain.threads import in_thread
from relevo.ledger.rows import packed
from relevo.tools import media
from relevo.workspace.files import Content

File = str | os.PathLike[str] | tuple[str, bytes]  # a path, or a name with its bytes
MOST_FILES = 20
MOST_CHARACTERS = 1_000_000
MOST_IMAGES, MOST_IMAGE_BYTES = 100, 24_000_000  # what one request to any provider can hold, in base64


async def attached(files: File | Sequence[File], mask: Callable[[str], str]) -> tuple[Attachment, dict[str, bytes]]:
    """The files as the root is shown them, and their images by address, packed for the ledger."""
    listed = _listed(files)
    if len(listed) > MOST_FILES:
        raise UsageError(f"A request takes up to {MOST_FILES} files. Put them in the workspace, and name them.")
    texts, pictures = [], []
    for file in listed:
        name = line(clean(file[0] if isinstance(file, tuple) else os.fspath(file)), 200)
        try:
            shown = await _shown(file[1] if isinstance(file, tuple) else await in_thread(_read, Path(file)))
        except OSError as error:
            raise UsageError(f"Cannot attach {name}: {error.strerror}. Give an image, a PDF or a text file.") from None
        except ToolError as error:
            raise UsageError(f"Cannot attach {name}. {error}") from None
        texts.append(f"# Attached: {name}\n\n{shown.text}")
        pictures += shown.pictures
        if sum(map(len, texts)) > MOST_CHARACTERS:
            raise UsageError(
                f"With {name}, the attached text is over {MOST_CHARACTERS:,} characters."
                " Put it in the workspace, and name it."
            )
        if len(pictures) > MOST_IMAGES or sum(len(each.data) for each in pictures) > MOST_IMAGE_BYTES:
            raise UsageError(
                f"With {name}, the attached images are over {MOST_IMAGES}, or {MOST_IMAGE_BYTES // 10**6} MB as sent."
                " Put it in the workspace, and name it."
            )
    attachment = Attachment(mask(clean("\n\n".join(texts))), tuple(each.image for each in pictures))
    images = {each.image.address: each.data for each in pictures}
    bodies = await asyncio.gather(*(in_thread(packed, data) for data in images.values()))  # too slow for a transaction
    return attachment, dict(zip(images, bodies, strict=True))


def _listed(files: object) -> list[File]:
    def is_file(given: object) -> bool:
        is_named = isinstance(given, tuple) and [type(part) for part in given] == [str, bytes]
        return is_named or (isinstance(given, str | os.PathLike) and "\0" not in os.fspath(given))

    listed: list[Any] = list(files) if isinstance(files, Sequence) and not is_file(files) else [files]
    if not all(map(is_file, listed)):
        raise UsageError('attach takes paths, or names with their bytes: attach=["a.png", ("b.pdf", data)]')
    return listed


def _read(path: Path) -> bytes:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises for a name such as ~draft.pdf
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(0, "it is a folder, a pipe or a device")
    with path.open("rb") as source:
        return source.read(media.MOST_BYTES + 1)


async def _shown(data: bytes) -> media.Shown:
    if len(data) > media.MOST_BYTES:
        raise ToolError(media.TOO_LARGE)
    if media.is_media(data):
        return await media.show(data)
    try:
        return media.Shown(Content.of(data).readable, [])
    except OSError:
        raise ToolError("It is not text, a PDF, or a PNG, JPEG, GIF or WebP image. Save it as one of those.") from None
