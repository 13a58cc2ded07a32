"""`fetch`, against servers that each test starts."""

import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.media import pdf
from support.provider import call

from relevo.tools import fetch

HTML = {"Content-Type": "text/html"}


class Pages(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = self.server.pages.get(self.path, (404, HTML, b"<p>Gone</p>"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            while body is None and not self.server.closing.wait(0.05):
                self.wfile.write(b".")
            self.wfile.write(body or b"")


@pytest.fixture
def serve():
    servers = []

    def start(pages):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Pages))
        server.pages, server.asked, server.closing = pages, [], threading.Event()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.closing.set(), server.shutdown(), server.server_close()


async def fetched(site, provider, *urls, **options):
    provider.on("[root]", *(call("fetch", url=url) for url in urls), "Done.")
    await site.run(unattended=True, **options)
    return provider.requests[-1].results


async def test_a_page_comes_as_text_with_its_links(site, provider, serve):
    page = '<meta charset="latin-1"><script>x()</script><h1>Café</h1><a href="b">more</a><pre>a_b\n  c</pre>'
    web = serve({"/": (302, {"Location": "/docs/a"}, b""), "/docs/a": (200, HTML, page.encode("latin-1"))})
    (text,) = await fetched(site, provider, web.url, allow_network=True)
    assert text == f"# Café\n\n[more]({web.url}/docs/b)\n\n```\na_b\n  c\n```"


async def test_each_host_is_asked_about_and_always_covers_only_that_host(site, provider, serve):
    one, other = serve({"/": (200, {}, b"heron")}), serve({})
    provider.on("[root]", *(call("fetch", url=url) for url in (one.url, f"{one.url}/b", other.url)), "Done.")
    async with site.relevo() as relevo:
        (question,) = (await relevo.run("[root]")).questions
        assert one.host in question.why and not one.asked
        (question,) = (await (await relevo.answer(question.id, "always")).result()).questions
    assert other.host in question.why and (one.asked, other.asked) == (["/", "/b"], [])


async def test_an_allowed_host_cannot_pass_the_request_on_to_another(site, provider, serve):
    other = serve({})
    web = serve({"/": (302, {"Location": other.url}, b"")})
    site.configure(f'allow = ["fetch:{web.host}"]')
    redirected, refused = await fetched(site, provider, web.url, other.url)
    assert f"redirects to {other.url}" in redirected and "Refused" in refused and not other.asked


async def test_what_cannot_be_read_says_why(site, provider, serve, monkeypatch):
    monkeypatch.setattr(fetch, "SECONDS", 1)
    pages = {
        "/large": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 6_000_000)),
        "/slow": (200, {}, None),
        "/loop": (302, {"Location": "/loop"}, b""),
        "/zip": (200, {"Content-Type": "application/zip"}, b"PK\3\4\0\0\0\0"),
    }
    web = serve(pages)
    urls = [web.url + path for path in (*pages, "/gone")] + [
        site.write("a.txt", "x").as_uri(),
        f"http://a:b@{web.host}",
    ]
    causes = ["over 5 MB", "no whole page", "more than 5", "not text", "404: Gone", "cannot be fetched", "no user"]
    for cause, text in zip(causes, await fetched(site, provider, *urls, allow_network=True), strict=True):
        assert cause in text


async def test_a_pdf_is_read_too(site, provider, serve):
    web = serve({"/": (200, {"Content-Type": "application/pdf"}, pdf("heron"))})
    assert await fetched(site, provider, web.url, allow_network=True) == ["[Page 1 of 1]\nheron"]
