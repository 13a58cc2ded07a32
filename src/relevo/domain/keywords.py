"""Finding whole words and phrases in a text, in any letter case."""

import re
import unicodedata

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no space between words
_WORD_OR_SIGN = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def spaced(text: str) -> str:
    """`text` with a space around each word and sign, so that `spaced(keyword) in spaced(text)` finds whole words."""
    return f" {' '.join(_WORD_OR_SIGN.findall(unicodedata.normalize('NFKC', text).casefold()))} "
