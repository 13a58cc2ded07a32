"""What a server's refusals teach about it. A refusal is free, so the call is made again at once, with less in it."""

import re

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.errors import ModelError
from relevo.domain.text import BYTES_PER_TOKEN
from relevo.models.failures import Refusal

LEAST_CAP = 1024  # below this, it is better to compact
NAMES_THE_CAP = r"max_(completion_|output_)?tokens|in the (completion|output)|output tokens|tokens per minute"
MOST_OUTPUT = r"at most (\d+) completion|> (\d+), which is the max|less than or equal to `?(\d+)"
MOST_IN_ALL = r"limit (\d+), requested|maximum context length is (\d+)|\+ \d+ > (\d+)"
NO_REASONING = r"messages\.\d.*\breasoning(_content)?\b.*(unsupported|not permitted)"
NO_IMAGES = (
    r"(not|n't|no endpoints found that) supports?\b.{0,30}(image|vision|multi.?modal)|not a multi.?modal"
    r"|image.{0,30}(not|only|un) ?supported|content`? must be a string|unknown variant `image_url"
)


class Lessons(Struct, frozen=True):
    most_output: int | None = None
    most_in_all: int | None = None  # the input and the cap together
    sees_no_images: bool = False
    refuses_reasoning: bool = False  # it streams a field that it does not take back
    refused_schemas: frozenset[bytes] = frozenset()
    serves_responses: bool | None = None

    def cap(self, wanted: int, size: int) -> int:
        """The output cap for a request of `size` bytes."""
        if self.most_in_all:
            wanted = min(wanted, max(LEAST_CAP, self.most_in_all * 9 // 10 - size // BYTES_PER_TOKEN))
        return min(wanted, self.most_output or wanted)

    def lower_cap(self, error: ModelError, cap: int, size: int) -> "tuple[Lessons, int] | None":
        """If the refusal is of the cap, what it teaches and the cap to try next."""
        if not (words := _refused_with(error)) or not re.search(NAMES_THE_CAP, words):
            return None
        if 0 < (most := _number(MOST_OUTPUT, words)) < cap:
            return replace(self, most_output=most), most
        if cap > LEAST_CAP and (most := _number(MOST_IN_ALL, words)):
            learned = replace(self, most_in_all=most)
            return learned, lower if (lower := learned.cap(cap, size)) < cap else max(LEAST_CAP, cap // 2)
        return None


def refuses_images(error: ModelError) -> bool:
    return isinstance(error, Refusal) and bool(re.search(NO_IMAGES, error.words))


def refuses_reasoning(error: ModelError) -> bool:
    return bool(re.search(NO_REASONING, _refused_with(error)))


def may_refuse_schema(error: ModelError) -> bool:
    return isinstance(error, Refusal) and error.kind == "final" and error.status in (400, 404, 422)


def _refused_with(error: ModelError) -> str:
    return error.words if isinstance(error, Refusal) and error.kind in ("final", "overflow") else ""


def _number(pattern: str, words: str) -> int:
    return int(next(filter(None, found.groups()))[:12]) if (found := re.search(pattern, words)) else 0
