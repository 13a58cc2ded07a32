"""Finding the passwords inside a value: a URL, or key=value pairs as in ADO.NET, ODBC, JDBC, libpq and Azure."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_KEY = re.compile(
    r"""(?:password|passwd|passphrase|secret|token|(?:account|access|api|secret|private|auth|subscription)[-_ ]?key
        |signature|(?<![a-z])(?:pwd|pass|sig))(?:[ ]?=[ ]?|"\s?:\s?(?="))""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r""""((?:[^"\\]|""|\\.)+)"|'((?:[^'\\]|''|\\.)+)'|\{((?:[^}]|\}\})+)\}""")
_ESCAPE = re.compile(r"""\\(.)|(["'}])\2""")
_MARK_BEFORE = re.compile(r"(;) ?[\w .-]*$|([&?,]) ?[\w.-]*$")  # only between semicolons may a key be several words
_ENDS = {";": r"[;\n]", "&": r"[&\s]", "?": r"[&;\s]", ",": r"[,\n]"}
_BEFORE_A_HOST = re.compile(
    r"""://[^\s/:@]*:([^\s/]+|(?!\d*/)[^\s@]+)@    # scheme://user:password@host
    |://(?=[^\s/:@]*\d)([^\s/:@]{20,})(?::(?:x-oauth-basic)?)?@    # a token in the user's place
    |^(?:jdbc:oracle:\w+:)[^\s/@]+/"?([^\s"]+)"?@    # Oracle's user/password@host
    |^[^\s/:@]+:(?!//)(\S+)@(?:tcp|unix)\(    # Go's MySQL driver""",
    re.VERBOSE,
)


def passwords(value: str) -> Iterator[tuple[str, str]]:
    """Each password, as written and as meant, with the text that leads up to it."""
    for match in _BEFORE_A_HOST.finditer(value):
        written = match[match.lastindex or 0]
        yield from ((each, "") for each in (written, unquote(written)))
    for key in _KEY.finditer(value):
        if quoted := _QUOTED.match(value, key.end()):
            written, lead = quoted[quoted.lastindex or 0], key[0] + quoted[0][0]
            meant = _ESCAPE.sub(lambda escape: escape[1] or escape[2], written)
        else:
            written, lead = re.split(_end(value, key), value[key.end() :], maxsplit=1)[0].strip(), key[0]
            meant = unquote(written)
        if not (key[0] == "PWD=" and written.startswith("/")):  # the shell's folder
            yield from ((each, lead) for each in (written, meant))


def _end(value: str, key: re.Match[str]) -> str:
    """A password may hold any character but the one that parts the pairs of its own format."""
    if mark := _MARK_BEFORE.search(value[max(key.start() - 60, 0) : key.start()]):
        return _ENDS[mark[1] or mark[2]]
    return _ENDS[";"] if ";" in value and "=" not in value[: key.start()] else r"\s"
