"""Connecting by a URL as hosted databases hand it out. It is written for libpq, of which asyncpg knows only part."""

import math
import os
import ssl
import sys
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import asyncpg

# They tune another client, and promise nothing. asyncpg would send them to the server, which refuses them.
_PASSED_OVER = frozenset(
    {
        *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
        *("sslcompression", "sslsni", "fallback_application_name", "load_balance_hosts"),
        *("pgbouncer", "connection_limit", "pool_timeout", "supa", "uselibpqcompat"),
    }
)


class BadOption(ValueError):
    """Its text names the cause and the fix, and no value from the URL."""


class _Address(NamedTuple):
    dsn: str
    seconds: float | None
    tls: ssl.SSLContext | None  # in place of the one that asyncpg would make


async def connect(
    url: str, seconds: float, *, name: str = "relevo", command_seconds: float | None = None, cached: int = 100
) -> "asyncpg.Connection[Any]":
    """`seconds` is the time limit, unless the URL has its own. `cached` is how many statements stay prepared."""
    address = _read(url)
    try:
        return await asyncpg.connect(
            address.dsn,
            ssl=address.tls,
            timeout=address.seconds or seconds,
            command_timeout=command_seconds,
            statement_cache_size=cached,
            server_settings={"application_name": name},
        )
    except asyncpg.ClientConfigurationError as error:
        if "sslmode=verify-" in address.dsn and "sslrootcert=" not in address.dsn:
            raise BadOption(f"{error}. Add sslrootcert=system, or sslrootcert=FILE") from None
        raise


@cache
def _read(url: str) -> _Address:
    base, _, query = url.partition("?")
    given = {name: value for name, value in parse_qsl(query, strict_parsing=True) if name not in _PASSED_OVER}
    seconds = _seconds(given.pop("connect_timeout", "0"))
    if given.pop("gssencmode", None) == "require":
        raise BadOption("gssencmode=require is not supported. Use TLS, with sslmode=verify-full")
    if "ssl" in given:
        given.setdefault("sslmode", "require" if given["ssl"].lower() in ("true", "1", "require") else "disable")
        del given["ssl"]
    for name in ("sslrootcert", "sslcert", "sslkey"):
        if given.get(name, "system") != "system" and not os.access(given[name], os.R_OK):
            raise BadOption(f"the file that {name} names cannot be read. Correct its path")
    tls = _tls(given)
    return _Address(f"{base}?{urlencode(given)}" if given else base, seconds, tls)


def _seconds(text: str) -> float | None:
    try:
        seconds = float(text)
    except ValueError:
        raise BadOption("connect_timeout is not a number. Give it in seconds") from None
    return seconds if 0 < seconds < math.inf else None


def _tls(given: dict[str, str]) -> ssl.SSLContext | None:
    """asyncpg has no channel binding. Verifying the server's certificate keeps out the same man in the middle."""
    binding, roots, mode = given.pop("channel_binding", "prefer"), given.get("sslrootcert"), given.get("sslmode", "")
    if binding not in ("require", "prefer", "disable"):
        raise BadOption("channel_binding has an unknown value. Use require, prefer or disable")
    if binding != "require" and roots != "system":
        return None
    if mode == "disable":
        raise BadOption("sslmode=disable cannot go with channel_binding=require or sslrootcert=system. Drop one")
    given["sslmode"] = "verify-full"
    if roots != "system" and (roots or mode.startswith("verify-")):
        return None
    context = _system_roots()
    if "sslcert" in given:
        context.load_cert_chain(given["sslcert"], given.get("sslkey"), given.get("sslpassword", ""))
    return context


def _system_roots() -> ssl.SSLContext:
    if sys.platform != "darwin" or os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:
        return ssl.create_default_context()
    import truststore  # python.org's builds have no certificates of their own

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
