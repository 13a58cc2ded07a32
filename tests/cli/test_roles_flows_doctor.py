import json

FLOW = """
when: {keywords: [release]}
steps:
  - {instructions: Read the changelog., tools: [read_file], limits: {max_turns: 9}}
  - {when: {keywords: [fix]}, instructions: Mend it., tools: [edit_file]}
gates:
  - {contains: "## Missing"}
"""


def health(done):
    return {finding["part"]: finding["health"] for finding in json.loads(done.out)}


def test_roles_are_listed_and_one_is_printed_whole(cli):
    assert len(json.loads(cli("roles", "--json").out)) == len(cli("roles").out.splitlines()) - 1 == 15
    role = json.loads(cli("roles", "tester", "--json").out)
    assert role["prompt"].strip() in cli("roles", "Tester").out


def test_flows_shows_what_a_request_matches(cli, site):
    site.write(".relevo/flows/release.yaml", FLOW)
    assert "release" in cli("flows").out and "fix-bug" in cli("flows").out
    out = cli("flows", "check", "the", "release").out
    assert all(words in out for words in ("release#1", "Read the changelog.", "max_turns 9", "contains ## Missing"))
    assert "Mend it." not in out and "No flow matches" in cli("flows", "hello").out
    assert json.loads(cli("flows", "fix", "--flow", "release", "--json").out)["tools"] == ["read_file", "edit_file"]


def test_a_broken_flow_is_named_by_flows_and_doctor(cli, site):
    site.write(".relevo/flows/release.yaml", FLOW.replace("read_file", "reed_file"))
    assert "release.yaml" in cli("flows", status=2).err and "release.yaml" in cli("doctor", status=1).out


def test_a_run_warns_of_what_is_ignored_until_trust(cli, site, provider):
    provider.on("[root]", "Done.")
    site.write(".relevo/config.toml", "allow_network = true")
    assert "allow_network in .relevo/config.toml is ignored" in cli("run", "[root]").err
    assert "allow_network = true" in cli("trust").out
    assert "ignored" not in cli("run", "[root]").err
    cli("trust", "--revoke")
    assert "relevo trust" in cli("run", "[root]").err


def test_doctor_calls_no_model_and_shows_no_key(cli, site, provider, priced):
    out = cli("doctor").out
    assert "$3 in and $15 out" in out and "OPENAI_API_KEY" in out and site.env["OPENAI_API_KEY"] not in out
    assert not provider.requests


def test_doctor_reports_every_part_when_several_are_broken(cli, site):
    parts = set(health(cli("doctor", "--json")))
    site.write(".relevo/config.toml", "max_cost = [")
    site.env = {name: value for name, value in site.env.items() if name in ("PATH", "HOME")}
    site.env["RELEVO_HOME"] = str(site.write("a-file", "") / "home")
    found = health(cli("doctor", "--json", status=1))
    assert {part for part in found if found[part] == "broken"} == {"settings", "ledger", "model"}
    assert set(found) == parts - {"workers"}
