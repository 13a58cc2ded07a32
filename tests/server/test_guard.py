"""Who is let in, and what becomes of malformed requests."""

import asyncio
import json

import pytest
from support.server import TOKEN, served
from websockets import InvalidStatus

from relevo.server.wire import MOST_BODY_BYTES

FOREIGN = "http://other.example"


async def test_every_described_route_but_three_needs_the_token(site):
    async with served(site, worker=False) as client:
        paths = (await client.json("/openapi.json"))["paths"] | {"/openapi.json": ["get"]}
        for header in ("", "Bearer wrong", f"Basic {TOKEN}", b"Bearer \xff"):
            client.headers = {"Authorization": header}
            answered = {
                path: (await client.request(method, path)).status_code for path in paths for method in paths[path]
            }
            assert {path for path in paths if answered[path] != 401} == {"/health", "/login", "/logout"}
        with pytest.raises(InvalidStatus, match="401"):
            await client.socket("last", additional_headers={})


async def test_a_foreign_origin_or_host_is_refused_even_with_the_token(site):
    async with served(site, worker=False, hosts=["Relevo.example"]) as client:
        run = await client.start()
        for origin in (FOREIGN, "null", "http://127.0.0.1:1", client.url + ".other.example"):
            headers = {"Origin": origin, "Content-Type": "text/plain"}
            assert (await client.post("/sessions", content='{"task": "x"}', headers=headers)).status_code == 403
            with pytest.raises(InvalidStatus, match="403"):
                await client.socket(run, origin=origin)
        for host, status in (("other.example", 403), ("localhost@other.example", 403), ("relevo.example", 200)):
            response = await client.get("/runs", headers={"Host": host, "Origin": f"http://{host}"})
            assert response.status_code == status
        assert len(await client.json("/runs")) == 1


async def test_the_cookie_signs_in_only_with_the_proof_that_other_ports_never_get(site):
    async with served(site, worker=False) as client:
        run = await client.start()
        del client.headers["Authorization"]
        await client.do("/login", 401, token="wrong")
        signed = await client.post("/login", json={"token": TOKEN})
        cookie, proof = signed.headers["set-cookie"], signed.json()["proof"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie
        assert TOKEN not in cookie and proof not in cookie
        with_cookie = {"origin": client.url, "additional_headers": {"Cookie": cookie.split(";")[0]}}
        assert (await client.get("/runs")).status_code == 401
        with pytest.raises(InvalidStatus, match="401"):
            await client.socket(run, **with_cookie)

        client.headers["Relevo-Proof"] = proof
        assert await client.json("/runs")
        async with client.socket(run, f"proof={proof}", **with_cookie) as socket:
            assert json.loads(await socket.recv())["seq"] == 1
        await client.post("/logout")
        assert (await client.get("/runs")).status_code == 401


async def test_the_dashboards_files_are_public_and_load_nothing_else(site):
    async with served(site, worker=False) as client:
        del client.headers["Authorization"]
        for path in ("/", "/static/index.html"):
            page = await client.get(path)
            policy = page.headers["content-security-policy"]
            assert page.status_code == 200 and "unsafe" not in policy
            assert "default-src 'self';" in policy and "frame-ancestors 'none'" in policy
        for path in ("/static/%2e%2e/app.py", "/static/..%2fapp.py", "/static/" + "x" * 5000):
            assert (await client.get(path)).status_code == 404


async def test_a_body_over_the_limit_is_refused_with_or_without_its_length(site):
    async def chunks():
        for _ in range(9):
            yield b" " * 1_000_000

    async with served(site, worker=False) as client:
        for content in (b" " * (MOST_BODY_BYTES + 1), chunks()):
            response = await client.post("/login", content=content)
            assert response.status_code == 413 and "8,000,000 bytes" in response.json()["detail"]


async def test_a_malformed_body_gets_one_line_and_one_with_a_bom_is_read(site):
    async with served(site, worker=False) as client:
        deep = b'{"task": "x", "output_schema": ' + b'{"not":' * 100_000
        for content in (b"{", b"[]", b"\xff", b'{"task": "\xff"}', b'{"task": "x", "max_cost": NaN}', deep):
            response = await client.post("/sessions", content=content)
            assert response.status_code == 400 and "\n" not in response.json()["detail"]
        nested = b'{"task": "x", "output_schema": ' + b'{"not":' * 400 + b"{}" + b"}" * 401
        assert (await client.post("/sessions", content=nested)).status_code == 400
        assert (await client.post("/sessions", content=b'\xef\xbb\xbf{"task": "x"}\r\n')).status_code == 202


@pytest.mark.parametrize(("escaped", "quoted"), [("\0", "%00"), ("\ud83d", "%ed%a0%bd")], ids=["nul", "half a pair"])
async def test_text_that_no_store_takes_is_cleaned_or_refused(fleet, escaped, quoted):
    odd = f"a{escaped}b"
    async with served(fleet, worker=False) as client:
        run = await client.start()
        step = {"name": "a", "objective": "Go."}
        starts = [{name: odd} for name in ("task", "workspace", "model", "agent", "flow", "queue", odd)]
        starts += [{"branch": f"relevo/{odd}"}, {"check": [odd]}, {"output_schema": {"title": odd}}]
        starts += [{"plan": [step | {name: odd}]} for name in ("name", "objective", "role", "check", "for_each")]
        posts = [("/sessions", {"task": "Go."} | body) for body in starts] + [("/login", {"token": odd})]
        posts += [(f"/runs/{run}/{action}", {"task": odd}) for action in ("retry", "cancel")]
        posts += [(f"/runs/{run}/tell", {"text": odd}), (f"/questions/{quoted}/answer", {"text": "x"})]
        for path, body in posts:
            assert (await client.post(path, content=json.dumps(body))).status_code < 500, body
        paths = ["/runs/", "/sessions/", "/static/", "/runs?before=", "/questions?before="]
        for path in (*paths, f"/runs/{run}/transcript?task=", f"/runs/{run}/diff?task="):
            assert 300 < (await client.get(path + quoted)).status_code < 500, path
        for header in ("Idempotency-Key", "Cookie", "Origin", "Host", "Authorization"):
            reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
            headers = {"Host": "localhost", "Authorization": f"Bearer {TOKEN}", "Content-Length": 12, header: odd}
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            writer.write(f'POST /sessions HTTP/1.1\r\n{head}\r\n{{"task":"x"}}'.encode(errors="surrogatepass"))
            assert int((await reader.readline()).split()[1]) < 500, header
            writer.close()
        assert await client.json("/runs", limit=100)


async def test_the_dashboards_modules_are_revalidated_and_not_sent_twice(site):
    async with served(site, worker=False) as client:
        module = await client.get("/static/views/run.js")
        assert module.headers["content-type"].startswith("text/javascript")
        assert module.headers["cache-control"] == "no-cache"
        again = await client.get("/static/views/run.js", headers={"If-None-Match": module.headers["etag"]})
        assert again.status_code == 304
