"""Reading a web page. It runs outside the sandbox, so each host is the user's to allow."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from relevo.domain.errors import ToolError
from relevo.domain.text import clean, line
from relevo.domain.threads import in_own_thread
from relevo.tools import media
from relevo.tools.context import ToolContext
from relevo.tools.tool import Arguments, Need, tool

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL

SECONDS = 30
MOST_BYTES = 5_000_000
MOST_REDIRECTS = 5
REDIRECTS = (301, 302, 303, 307, 308)
HEADERS = {"user-agent": "relevo", "accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
NOT_READ = ("script", "style", "noscript", "template", "svg", "nav")


@tool(read_only=True, name="fetch")
async def _fetch(url: str, context: ToolContext) -> str:
    """Read a web page as text."""
    import aiohttp

    from relevo.models.http import proxy_for, trusted

    address = _address(url)
    try:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusted()), headers=HEADERS)
        async with session, asyncio.timeout(SECONDS):
            for _ in range(MOST_REDIRECTS + 1):
                async with session.get(address, allow_redirects=False, proxy=proxy_for(str(address.origin()))) as page:
                    if page.status not in REDIRECTS or "location" not in page.headers:
                        return await _text(page, context)
                    target = _address(urljoin(str(address), page.headers["location"]))
                if _host(target) != _host(address) or (address.scheme, target.scheme) == ("https", "http"):
                    return f"It redirects to {line(str(target), 2000)}, which was not followed. Fetch that to go on."
                address = target
    except TimeoutError:
        raise ToolError(f"{_host(address)} gave no whole page in {SECONDS} s.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ToolError(f"{_host(address)} could not be read: {line(str(error))}") from None
    raise ToolError(f"It redirects more than {MOST_REDIRECTS} times.")


async def _why_ask(arguments: Arguments, context: ToolContext) -> Need | None:
    host = _host(_address(arguments["url"]))
    rules = (rule.partition(":") for rule in context.settings.allow)
    allowed = {given.strip().lower() for name, _, given in rules if name.strip() == "fetch"}
    if host in allowed or (context.workspace and context.workspace.allow_network):
        return None
    return Need(f"it reaches {host}", opens=(host,))


fetch = replace(_fetch, why_ask=_why_ask)


def _address(url: str) -> "URL":
    """Read by the library that makes the request, so that the host which is approved is the one reached."""
    from yarl import URL

    try:
        address = URL(url.strip())
        is_plain = address.raw_user is None and address.raw_password is None
        if address.scheme in ("http", "https") and address.raw_host and address.port and is_plain:
            return address
    except ValueError:
        pass
    raise ToolError(f"{line(url)} cannot be fetched. Give an http:// or https:// address with no user or password.")


def _host(address: "URL") -> str:
    """With its port, unless that is the usual one: another port is another service."""
    return (address.host_port_subcomponent or "").lower()


async def _text(page: "ClientResponse", context: ToolContext) -> str:
    data = bytearray()
    async for piece in page.content.iter_any():
        data += piece
        if len(data) > MOST_BYTES:
            raise ToolError(f"It is over {MOST_BYTES // 10**6} MB, which is more than fetch reads.")
    if page.ok and media.is_media(bytes(data[: media.HEAD_BYTES])):
        text = await media.show_to_agent(bytes(data), (1, media.PAGES_AT_ONCE), context)
        return re.sub(r"\[More pages follow: .*]$", "[fetch reads only the first pages of a PDF.]", text)
    text = await in_own_thread(_decoded, bytes(data), page.content_type, page.charset, str(page.url))
    if not page.ok:
        raise ToolError(f"Status {page.status}: {line(text, 1000)}")
    return text.strip() or "The page has no text. It may need a browser."


def _decoded(data: bytes, content_type: str, charset: str | None, url: str) -> str:
    from bs4 import BeautifulSoup, UnicodeDammit
    from markdownify import MarkdownConverter

    is_html = "html" in content_type
    decoded = UnicodeDammit(data, [charset] if charset else [], is_html=is_html)
    if "\0" in (text := decoded.unicode_markup or ""):
        raise ToolError(f"It is {line(content_type, 80)}, and not text.")
    if not is_html:
        return clean(text)
    page = BeautifulSoup(text, "html.parser")
    for element in page.find_all(NOT_READ):
        element.extract()
    for element in page.find_all("img"):
        element.replace_with(str(element.get("alt") or ""))
    for link in page.find_all("a", href=True):
        with suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
    try:
        converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        return clean(converter.convert_soup(page))
    except RecursionError:  # tags that are never closed
        return clean(page.get_text("\n", strip=True))
