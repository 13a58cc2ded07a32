"""Handing one notice to one target of `notify`: a URL gets a POST, and a command gets it on stdin."""

import asyncio
import html
import os
import re
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from urllib.parse import urlsplit

import msgspec

from relevo.domain.notices import Notice

SECONDS = 10
SLACK = "hooks.slack.com"


class Undelivered(Exception):
    """Its words never hold the target, which is often a secret itself."""


async def send(notice: Notice, target: str, env: Mapping[str, str], folder: Path) -> None:
    """A command runs in `folder`, so that a relative path never names a file that an agent can write."""
    try:
        async with asyncio.timeout(SECONDS):
            if re.match(r"(?i)https?://", url := _expanded(target, env).strip()):
                await _post(url, body_for(notice, url))
            else:
                await _run(_words(target, env), msgspec.json.encode(notice) + b"\n", env, folder)
    except TimeoutError:
        raise Undelivered(f"it did not answer in {SECONDS} s") from None
    except OSError as error:
        raise Undelivered(os.strerror(error.errno) if error.errno else "it cannot be reached") from None
    except ValueError:
        raise Undelivered("it cannot be read as a URL or a command") from None


def body_for(notice: Notice, url: str) -> bytes:
    if urlsplit(url).hostname == SLACK:  # where <!channel> would call everyone, and <URL|words> hide a link
        return msgspec.json.encode({"text": html.escape(notice.text, quote=False), "mrkdwn": False})
    return msgspec.json.encode(notice)


def _expanded(text: str, env: Mapping[str, str]) -> str:
    try:
        return re.sub(r"\$\{(\w+)}", lambda found: env[found[1]], text)
    except KeyError as missing:
        raise Undelivered(f"the variable {missing.args[0]} is not set") from None


def _words(command: str, env: Mapping[str, str]) -> list[str]:
    return [_expanded(re.sub(r"^~/", "${HOME}/", word), env) for word in shlex.split(command)]


async def _post(url: str, body: bytes) -> None:
    import aiohttp

    from relevo.models.http import proxy_for, trusted

    headers = {"content-type": "application/json", "user-agent": "relevo"}
    try:
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusted())) as session,
            session.post(url, data=body, headers=headers, proxy=proxy_for(url), allow_redirects=False) as response,
        ):
            if not 200 <= response.status < 300:
                raise Undelivered(f"it answered {response.status}")
    except aiohttp.ClientError as error:
        raise Undelivered(f"it cannot be reached ({type(error).__name__})") from None


async def _run(words: list[str], body: bytes, env: Mapping[str, str], folder: Path) -> None:
    process = await asyncio.create_subprocess_exec(
        *words, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=env, cwd=folder, start_new_session=True
    )
    try:
        await process.communicate(body)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise Undelivered(f"it exited with {process.returncode}")
