"""`relevo serve` as a process."""

import stat
import sys

import httpx2
from support.provider import Answer, call
from support.server import SIGNED, TOKEN, spawn_server
from support.site import wait_until


def test_a_made_token_is_private_and_its_cookie_outlives_a_restart(site):
    process, link = spawn_server(site)
    port = str(httpx2.URL(link).port)
    assert link.startswith("http://127.0.0.1:")
    assert stat.S_IMODE((site.home / "server-token").stat().st_mode) == 0o600
    assert f"Port {port} is taken" in site.cli("serve", "--port", port, status=2).stderr
    with httpx2.Client(base_url=link.partition("?")[0], trust_env=False) as browser:
        token = httpx2.URL(link).params["token"]
        browser.headers["Relevo-Proof"] = browser.post("/login", json={"token": token}).json()["proof"]
        process.kill()
        process.wait()
        spawn_server(site, "--port", port, "--no-worker")
        assert browser.get("/overview").status_code == 200


def test_sigterm_keeps_the_call_in_flight_and_hands_the_run_back(site, provider):
    site.env["RELEVO_TOKEN"] = TOKEN
    provider.on("[root]", Answer(calls=call("list_files").calls, delay=0.5), "Done.")
    process, link = spawn_server(site)
    httpx2.post(f"{link}sessions", json={"task": "[root]"}, headers=SIGNED, trust_env=False)
    wait_until(lambda: provider.requests)
    process.terminate()
    _, said = process.communicate(timeout=30)
    assert process.returncode == 0 and "Traceback" not in said and TOKEN not in link + said
    result = site.json("resume", "last")
    assert (result["answer"], result["usage"]["unconfirmed_tokens"], len(provider.requests)) == ("Done.", 0, 2)


def test_schemathesis_finds_no_server_error_and_no_answer_unlike_the_document(site, provider):
    site.env["RELEVO_TOKEN"] = TOKEN
    provider.on("[root]", call("ask_human", question="Which?"))
    run = site.json("run", "[root]", status=4)
    (site.workspace / "schemathesis.toml").write_text(f'[parameters]\nrun_id = "{run["run_id"]}"\nsession_id = "last"')
    _, link = spawn_server(site, "--no-worker")  # so that no made-up command is run
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    flags = f"--seed 1 --max-examples 10 --phases fuzzing --checks {checks}".split()
    command = ("run", f"{link}openapi.json", "-H", f"Authorization: Bearer {TOKEN}", *flags)
    fuzzer = site.spawn(*command, program=(sys.executable, "-m", "schemathesis.cli"))
    report, errors = fuzzer.communicate(timeout=100)
    assert fuzzer.returncode == 0 and "generated" in report, report + errors
