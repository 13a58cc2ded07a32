"""Masking the values of secret-named variables in all that is stored or sent."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import chain

from relevo.domain.connection_strings import passwords
from relevo.domain.errors import ToolError

_SECRET_WORD = re.compile(
    r"(?:^|_)(?:(?:API|ACCESS|PRIVATE|SECRET)?KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|WEBHOOK|CREDENTIALS?)(?:_|$)"
    r"|(?:TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|_PWD|API_KEYS|OTLP_\w*HEADERS)(?:_|$)"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER|BACKEND|ALGORITHM|HOST|DOMAIN|ENDPOINT|PREFIX)$"
    r"|_(?:STATUS|STATE|STRATEGY|SCHEME|SCOPES?|ISSUER|AUDIENCE|REGION|FIELD|TABLE|MODEL|EXPIRY|EXPIRES_IN|TTL|EVENTS)$"
    r"|(?:TOKEN|AUTH|RESET|CALLBACK|REDIRECT)_UR[LI]$|PUBLIC_KEY|^GIT_CONFIG_KEY_"
)
_WORD = re.compile(r"[a-z][a-z_-]{1,22}\d?")
_NAMING = re.compile(r"^(?:HOME|PWD|PATH)$|(?:USER|USERNAME|_NAME|_DB|DATABASE|(?:SORT|PARTITION|CACHE|ROUTING)_KEY)$")
_URL_NAMES = re.compile(r"://([^\s/:@]*):[^\s/]+@([\w.-]*)[:\d]*/?([\w-]*)")  # the user, host and database
# AUTH_HEADER may be a header's name or its value. Words with no digit in them are a name.
_MAY_NAME = re.compile(
    r"_(?:HEADERS?|PARAM(?:ETER)?|COOKIE|CLAIM|ATTR(?:IBUTE)?|COLUMN|LABEL|LOCATION|SOURCE|FORMAT|ENCODING|POLICY|CLASS"
    r"|STORE|STORAGE|DRIVER|GUARD|REALM|ROLE|VAR|ENV|ALIAS|ID|SAME_?SITE|(?:STORAGE|PRIMARY|FOREIGN|HEADER)_KEY)$"
)
_WORDS = re.compile(
    r"(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})(?:[-_.](?:[a-z]{1,14}|[A-Z]{1,14})|[-_.]?[A-Z][a-z]{2,14}){0,4}"
)
_SCHEME = re.compile(r"(?i)(?:authorization: ?)?(?:bearer|basic|token) +(\S+)")
_PLACEHOLDER = re.compile(
    r"password|postgres(?:ql)?|change.?(?:me|it|this)|development|production|localhost|disabled|required|optional"
    r"|undefined|placeholder|not.?(?:needed|required|used)|(?:api|secret).?key|your[-_ ].*"
    r"|true|false|none|null|test|testing|secret|example|enabled|default|admin|root|dummy"
    r"|authorization|authentication|bearer|basic|(?:x-)?(?:api|auth|access|csrf)[-_]?(?:key|token)|x-oauth-basic"
    r"|\d{1,11}|(.)\1+|<.*>|\$\{.*\}",
    re.IGNORECASE,
)
_SHORTEST = 8  # a shorter value is masked only where it is assigned, or ordinary text would be garbled
_SHORT = re.compile(r"[^\s\"\\]{4,7}")


def is_secret_name(name: str) -> bool:
    words = _words_of(name)
    return bool(_SECRET_WORD.search(words)) and not _ABOUT_A_SECRET.search(words)


def is_secret(name: str, value: str) -> bool:
    """Whether the whole value is one."""
    return is_secret_name(name) and not (_MAY_NAME.search(_words_of(name)) and _WORDS.fullmatch(value))


def _words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper()


@lru_cache(1024)
def _public_names(name: str, value: str) -> tuple[str, ...]:
    """Names of users, databases, columns and folders. Code is full of them, and as passwords they hide nothing."""
    named = re.split(r"[/:]", value) if _NAMING.search(name) and not re.search("SECRET|PASS|TOKEN", name) else []
    return tuple(filter(_WORD.fullmatch, chain(named, *_URL_NAMES.findall(value))))


@lru_cache(1024)  # each run has much the same variables as the last
def _secret_values(name: str, value: str) -> tuple[tuple[str, str], ...]:
    """Each secret, with the text that leads up to it inside the value."""
    found = list(passwords(value))
    if is_secret(name, value):
        # A key of several lines is also shown a line at a time: numbered, indented, or as a search result.
        lines = (line.strip() for line in value.splitlines() if not line.startswith("-----"))
        found += ((each, "") for each in (value.strip(), *lines, *_SCHEME.findall(value)))
    spelt = (
        (spelling, lead)
        for secret, lead in found
        if not _PLACEHOLDER.fullmatch(secret)
        for spelling in (secret, json.dumps(secret, ensure_ascii=False)[1:-1], json.dumps(secret)[1:-1])
    )
    return tuple(dict.fromkeys(spelt))


class Secrets:
    """The secrets among some variables. Each value has a mask of its own, such as `[secret:API_KEY]`."""

    def __init__(self, *sources: Mapping[str, str]) -> None:
        self._masks: dict[str, str] = {}
        self._values: dict[str, str] = {}
        public = {name for variables in sources for pair in variables.items() for name in _public_names(*pair)}
        for variables in sources:
            for name in sorted(variables):
                for value, lead in _secret_values(name, variables[name]):
                    if value not in public and (len(value) >= _SHORTEST or _SHORT.fullmatch(value)):
                        self._add(re.sub(r"[^A-Za-z0-9_]", "_", name), value, lead)

    def __bool__(self) -> bool:
        return bool(self._values)

    def _add(self, name: str, value: str, lead: str) -> None:
        if value in self._masks:
            return
        mask, number = f"[secret:{name}]", 1
        while self._values.get(mask, value) != value:
            number += 1
            mask = f"[secret:{name}#{number}]"
        self._values[mask] = value
        assigned = [(start, "") for start in (lead, f"{name}=", f'{name}="', f"{name}='") if start]
        for before, after in [("", "")] if len(value) >= _SHORTEST else [*assigned, (":", "@"), ("/", "@")]:
            self._masks[before + value + after] = before + mask + after

    def mask(self, text: str) -> str:
        """`text` with each secret replaced by its mask."""
        present = [value for value in self._masks if value in text]
        if not present:
            return text
        # Masks match too, so that one whose name holds a secret's value is not masked again.
        longest_first = sorted([*present, *self._values], key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda found: self._masks.get(found[0], found[0]), text)

    def has_mask(self, text: str) -> bool:
        return any(mask in text for mask in self._values)

    def restore(self, text: str, original: str) -> str:
        """`text` with masks turned back into values, which must already stand in `original`, the file being edited."""
        return "\n".join(map(self.restorer(original), text.split("\n"))) if self.has_mask(text) else text

    def restorer(self, original: str, is_quoted: Callable[[str, str], bool] | None = None) -> Callable[[str], str]:
        """`restore` for one line. A mask that the file itself spells out stays, as does one quoted in this line."""
        spelt = [masked for value, masked in self._masks.items() if value in original]
        held = [mask for mask in self._values if any(mask in masked for masked in spelt)]
        foreign = [mask for mask in self._values if mask not in held and mask not in original]
        own = {line.strip() for line in original.split("\n") if "[secret:" in line}

        def restored(line: str) -> str:
            if "[secret:" not in line or (given := line.strip()) in own:
                return line
            for mask in foreign:
                if mask in line and not (is_quoted and is_quoted(mask, given)):
                    raise ToolError(
                        f"{mask} stands for a secret that this file does not hold, so it cannot be written here. "
                        "Have the code read the environment variable instead."
                    )
            exact = line
            for mask in held:
                exact = exact.replace(mask, self._values[mask])
            is_part_of_own = exact != line and any(given in each for each in own) and exact.strip() not in original
            return line if is_part_of_own else exact

        return restored
