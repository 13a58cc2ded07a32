"""Making an image fit to send. One that a provider refused would stay in the history and fail every later call."""

import base64
import hashlib
import io
import re
from typing import TYPE_CHECKING, NamedTuple

from relevo.domain.errors import ToolError
from relevo.domain.messages import Image

if TYPE_CHECKING:
    import PIL.Image

ADDRESS = "artifact:image-"
SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a.{4}.*\0|RIFF.{4}WEBP", re.DOTALL)
MOST_PIXELS = 50_000_000
LONGEST_SIDE = 2000  # what Anthropic takes in a request with many images
MOST_SENT_BYTES = 1_500_000
_ORIENTATION = 0x0112


class Picture(NamedTuple):
    image: Image
    data: str  # base64


def picture_of(data: bytes) -> tuple[Picture, str]:
    """The image as it is sent, and its size in words."""
    import PIL.Image
    from PIL.ImageOps import exif_transpose

    too_large = ToolError(f"It has over {MOST_PIXELS:,} pixels. Scale it down.")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise too_large
            opened.load()
            is_plain = opened.format in ("PNG", "JPEG") and opened.mode in ("RGB", "RGBA", "L", "P")
            fits = max(opened.size) <= LONGEST_SIDE and len(data) <= MOST_SENT_BYTES
            if is_plain and fits and opened.getexif().get(_ORIENTATION, 1) == 1:
                return _picture(data, opened.format or "", opened.size), _in_words(opened.size)
            upright = exif_transpose(opened)
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ToolError("It is a damaged image. Save it again.") from None
    picture = _encoded(upright)
    size = picture.image.width, picture.image.height
    scaled = "" if size == upright.size else f", shown at {_in_words(size)}"
    return picture, _in_words(upright.size) + scaled


def _encoded(source: "PIL.Image.Image") -> Picture:
    """As PNG where that is small enough, and otherwise as JPEG."""
    import PIL.Image

    if source.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        source = source.point(lambda level: level / 256)
    source = source.convert("RGBA" if source.has_transparency_data else "RGB")
    source.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    source.save(out := io.BytesIO(), "PNG", compress_level=3)
    if out.tell() <= MOST_SENT_BYTES:
        return _picture(out.getvalue(), "PNG", source.size)
    flat = PIL.Image.new("RGB", source.size, "white")
    flat.paste(source, mask=source if source.mode == "RGBA" else None)
    return as_jpeg(flat, MOST_SENT_BYTES)


def as_jpeg(flat: "PIL.Image.Image", most_bytes: int) -> Picture:
    for quality in (80, 50, 25):
        flat.save(out := io.BytesIO(), "JPEG", quality=quality)
        if out.tell() <= most_bytes:
            break
    return _picture(out.getvalue(), "JPEG", flat.size)


def _picture(data: bytes, kind: str, size: tuple[int, int]) -> Picture:
    address = ADDRESS + hashlib.sha256(data).hexdigest()[:20]
    return Picture(Image(address, f"image/{kind.lower()}", *size), base64.b64encode(data).decode())


def _in_words(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"
