"""What a model's name tells of it. One that is not known here is sent what the user asks for, and nothing more."""

import re
from math import ceil

from relevo.domain.messages import Image

OPENAI = r"^(ft:)?(gpt-\d|o\d)"
THINKS_UNASKED = (
    r"claude-[a-z]+-[5-9]|(^|/)(gpt-([5-9]|oss)|o[34])(?!.*-(chat|pro|search|deep))|gemini-(2\.5-pro|[3-9])"
)
TAKES_NO_EFFORT = (
    r"claude-(3|(haiku|sonnet)-4(?![-.][6-9]\b)|opus-4(?![-.][5-9]\b))|(^|/|:)gpt-([34]|[\d.]+-chat)|gemini-(1|2\.0)"
)
SEES_NO_IMAGES = r"gpt-oss|gpt-3\.5|o[13]-mini|deepseek-(chat|reasoner)"
WANTS_REASONING_BACK = r"^(deepseek|kimi)-"  # on every turn, even if it is empty

IMAGE_FRAMING = 32


def most_tokens(name: str, image: Image) -> int:
    """The most that an image can be charged, by each maker's published rule and with no credit for scaling down."""

    def tiles(side: float) -> int:
        return ceil(image.width / side) * ceil(image.height / side)

    if "claude" in name:  # patches of 28 pixels; older models take a token for 750 pixels
        most = tiles(27)
    elif "gpt-4o-mini" in name:
        most = 2833 + 8 * 5667
    elif re.search(OPENAI, name.rpartition("/")[2]):  # patches of 32 at the highest multiplier, or eight tiles
        most = max(ceil(tiles(32) * 2.46), 85 + 8 * 170)
    elif "gemini" in name:  # its highest resolution, or crops and one overview
        most = max(2240, 258 * (1 + tiles(min(max(min(image.width, image.height) // 1.5, 256), 768))))
    else:  # the smallest patches in open models, with a token to end each row; or Llama's four tiles
        most = max(tiles(14) + ceil(image.height / 14), 6404)
    return most + IMAGE_FRAMING
