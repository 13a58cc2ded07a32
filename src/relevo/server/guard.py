"""Who is let in: a known Host, no foreign Origin, and the token, or its cookie with its proof."""

import hmac
import ipaddress
import os
import re
import secrets
from collections.abc import Collection
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relevo.domain.errors import UsageError
from relevo.server.wire import problem

COOKIE_SECONDS = 30 * 24 * 3600
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self';"
    " frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PUBLIC = re.compile(r"/(health|login|logout|static/.*)?")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")


def kept_token(home: Path) -> str:
    """A token of our own making. It is kept, so that a browser is still signed in after a restart."""
    path = home / "server-token"
    try:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            if not (token := file.read().strip()):
                file.write(token := secrets.token_urlsafe(32))
    except OSError as error:
        raise UsageError(f"The token cannot be kept in {path}: {error.strerror}. Set RELEVO_TOKEN.") from None
    return token


class Gate:
    def __init__(self, token: str, hosts: Collection[str]) -> None:
        """`hosts` are the names that the server is reached by, beside localhost and any address."""
        self._token = _bytes(token)
        self._cookie = hmac.digest(self._token, b"cookie", "sha256").hex()
        self.proof = hmac.digest(self._token, b"proof", "sha256").hex()
        self._names = {"localhost", *(_split(host.lower())[0] for host in hosts)}

    def knows(self, token: str) -> bool:
        return hmac.compare_digest(_bytes(token.strip()), self._token)

    def sign_in(self, request: HTTPConnection, response: Response) -> Response:
        secure = request.scope["scheme"] == "https"
        name = _cookie_name(request)
        response.set_cookie(name, self._cookie, COOKIE_SECONDS, secure=secure, httponly=True, samesite="strict")
        return response

    def sign_out(self, request: HTTPConnection, response: Response) -> Response:
        response.delete_cookie(_cookie_name(request), httponly=True, samesite="strict")
        return response

    def refusal(self, request: HTTPConnection) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_ours(_split(host)[0]):
            return problem(403, f"The Host {host[:100]!r} is not this server's. Start it with --allow-host NAME.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return problem(403, "The Origin is another site's. Only the dashboard may call from a browser.")
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            return problem(400, "The address holds a NUL character. Remove it.")
        if _PUBLIC.fullmatch(request.scope["path"]) or self._is_signed_in(request):
            return None
        return unauthorized()

    def _is_ours(self, name: str) -> bool:
        """Another site can point its own name at this machine, but cannot make an address its origin."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and name in self._names
        return True

    def _is_signed_in(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.knows(token)
        # A browser sends the cookie to every port of the host. The proof is kept where only this port's pages reach.
        proof = request.headers.get("relevo-proof") or request.query_params.get("proof", "")
        cookie = request.cookies.get(_cookie_name(request), "")
        return hmac.compare_digest(_bytes(f"{cookie} {proof}"), _bytes(f"{self._cookie} {self.proof}"))


class Guard:
    """Stands before every route, so that a new one is closed until it is named in `_PUBLIC`."""

    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self._app, self._gate = app, gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        app = self._gate.refusal(HTTPConnection(scope)) or self._app
        await app(scope, receive, send_with_headers)


def unauthorized() -> Response:
    fix = "Send `Authorization: Bearer TOKEN`, or open the link that `relevo serve` printed."
    return problem(401, f"The token is missing or wrong. {fix}", {"WWW-Authenticate": "Bearer"})


def _split(host: str) -> tuple[str, str]:
    found = _HOST.fullmatch(host)
    return (found[1] or found[2], found[3] or "") if found else ("", "")


def _cookie_name(request: HTTPConnection) -> str:
    """Cookies take no heed of ports, so two servers on one machine would sign each other out."""
    return "relevo" + _split(request.headers["host"].lower())[1]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
