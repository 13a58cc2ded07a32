"""The wire below the providers: framing, certificates, proxies and addresses."""

import json
import ssl
import subprocess

import pytest
from support.provider import Answer, Provider

from relevo.domain.messages import User
from relevo.models import Models

CHUNK = json.dumps({"choices": [{"delta": {"content": "café"}, "finish_reason": "stop"}]}, ensure_ascii=False).encode()


async def ask(env):
    models = Models(env)
    conversation = models.open("openai/scripted", "", ())
    conversation.add(User("Hello."))
    try:
        return (await conversation.send(100)).text
    finally:
        await models.aclose()


@pytest.mark.parametrize(
    "stream",
    [
        b": a comment\r\n\r\nevent: chunk\r\ndata:" + CHUNK + b"\r\n\r\n",
        b"data: " + CHUNK.replace(b"[", b"\ndata: [") + b"\n\n",
        b"data: " + CHUNK[:-1] + b" " * 1_000_000 + b"}\n\n",
    ],
    ids=["crlf", "two-lines", "long"],
)
async def test_events_are_read_however_they_are_framed_and_split(provider, stream):
    size = 1 + len(stream) // 200
    provider.on("", Answer(events=[stream[at : at + size] for at in range(0, len(stream), size)]))
    assert await ask(provider.env) == "café"


async def test_a_user_in_the_address_is_sent_as_the_authorization(provider):
    provider.on("", "Hi.")
    assert await ask(provider.env | {"OPENAI_BASE_URL": provider.url.replace("//", "//me:pass@") + "/v1"}) == "Hi."
    assert provider.requests[0].headers["authorization"] == "Basic bWU6cGFzcw=="


def test_a_proxy_is_used_unless_the_host_is_exempt(site, provider):
    with Provider() as proxy:
        for server in (provider, proxy):
            server.on("", f"From {server.url}.")
        site.env["OPENAI_BASE_URL"] = provider.url.replace("127.0.0.1", "[::ffff:127.0.0.1]") + "/v1"
        site.env["HTTP_PROXY"] = proxy.url.removeprefix("http://")
        assert site.json("run", "Go.")["answer"] == f"From {proxy.url}."
        site.env["NO_PROXY"] = "*"
        assert site.json("run", "Go.")["answer"] == f"From {provider.url}."


def test_a_certificate_must_be_trusted(site, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate, *names]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Provider(tls=context) as secure:
        secure.on("", "Hi.")
        site.env["OPENAI_BASE_URL"] = f"{secure.url}/v1"
        del site.env["SSL_CERT_FILE"]
        refused = site.json("run", "Go.", status=1)
        assert "SSL_CERT_FILE" in refused["error"] and not refused["usage"]["total_tokens"]
        site.env["SSL_CERT_FILE"] = str(certificate)
        assert site.json("run", "Go.")["answer"] == "Hi."
