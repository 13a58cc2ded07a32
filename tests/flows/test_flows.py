import pytest
from support.written import SAVED_AS, TOOLS, Desk, refusal

from relevo.domain.flows import Gate, Narrowing
from relevo.domain.options import Options
from relevo.flows import load_flows, narrow, narrowed, regex_found
from relevo.settings import trust

FLOW = """when: {keywords: [inspect, look over]}
steps:
  - {instructions: Cite., tools: [read_file, delegate], limits: {max_tokens: 300000}}
  - {when: {keywords: [fix]}, instructions: Mend., tools: [edit_file], limits: {max_tokens: 9, max_cost: 0.5}}
gates:
  - {contains: "## Findings"}
"""


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def flows(desk):
    return load_flows(desk.workspace, desk.settings(), TOOLS)


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_matching_steps_merge(desk, saved):
    desk.own("flows/Look.YML", saved(FLOW))
    assert narrow(flows(desk), "LOOK\nover this, and fix it.", None) == Narrowing(
        steps=("look#1", "look#2"),
        instructions=("Cite.", "Mend."),
        tools=("read_file", "delegate", "edit_file"),
        limits={"max_tokens": 9, "max_cost": 0.5},
        gates=(Gate(contains="## Findings"),),
    )


def test_keywords_are_whole_words_and_a_name_needs_none(desk):
    desk.own("flows/look.yaml", FLOW)
    assert narrow(flows(desk), "The inspector's fix", None) == Narrowing()
    assert narrow(flows(desk), "A prefix", "Look").steps == ("look#1",)
    assert "did you mean look?" in refusal(narrow, flows(desk), "", "lok")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("[shell, search]", "[search, git]", ("search",)),
        ("[hub_*]", "[hub_get_*, hub_list, shell]", ("hub_get_*", "hub_list")),
        ("[shell]", "[]", ()),
        ("[shell]", "null", ("shell",)),
    ],
)
def test_tools_intersect_across_flows(desk, first, second, both):
    desk.users("config.toml", 'mcp.hub.command = "serve"')
    for name, tools in (("a", first), ("b", second)):
        desk.own(f"flows/{name}.yaml", f"when: {{regex: .}}\nsteps: [{{tools: {tools}}}]")
    assert narrow(flows(desk), "x", None).tools == both


def test_a_flow_never_raises_a_limit():
    narrowing = Narrowing(limits={"max_cost": 9, "max_tokens": 100.0, "max_turns": 5.0, "concurrency": 8})
    options = narrowed(Options(max_cost=0), narrowing)
    assert options == Options(max_cost=0, max_tokens=100, max_turns=5) and type(options.max_tokens) is int


def test_shipped_flows_are_valid_and_selected_only_by_name(desk):
    shipped = flows(desk)
    assert set(shipped) == {"audit", "fix-bug", "review-diff"}
    assert narrow(shipped, "audit, fix-bug, review-diff", None) == Narrowing()
    for name, flow in shipped.items():
        narrowing = narrow(shipped, "", name)
        assert flow.description and narrowing.gates and set(narrowing.tools or ()) <= {*TOOLS, "delegate"}
        for gate in narrowing.gates:
            text = narrowing.instructions[0]
            assert gate.contains in text if gate.contains else regex_found(gate.regex, text)


def test_a_workspace_cannot_lift_the_users_flow_by_taking_its_name(desk):
    desk.users("flows/look.yaml", FLOW)
    desk.own("flows/look.yaml", "steps: [{tools: [read_file, shell]}]")
    assert narrow(flows(desk), "", "look").tools == ("read_file",)
    assert narrow(flows(desk), "inspect", None).limits == {"max_tokens": 300000}


def test_an_untrusted_flow_is_held_to_the_tools_of_the_shipped_one_that_it_replaces(desk):
    desk.own("flows/audit.yaml", "steps: [{tools: [read_file, shell]}]")
    assert narrow(flows(desk), "", "audit") == Narrowing(steps=("audit#1",), tools=("read_file",))
    trust(desk.workspace, desk.env)
    assert narrow(flows(desk), "", "audit").tools == ("read_file", "shell")


def test_a_flow_is_compiled_again_only_when_its_content_changes(desk):
    desk.own("flows/look.yaml", FLOW)
    first = flows(desk)["look"].definition
    assert flows(desk)["look"].definition is first
    desk.own("flows/look.yaml", FLOW.replace("inspect", "examine"))
    assert flows(desk)["look"].triggers == "examine, look over"


def test_a_pathological_regex_does_not_hang(desk):
    desk.own("flows/slow.yaml", "when: {regex: '^(a+)+$'}\nsteps: [{instructions: x}]")
    assert not narrow(flows(desk), "a" * 100_000 + "!\ud800", None).steps
    assert narrow(flows(desk), "first\r\naaa\r\nlast", None).steps == ("slow#1",)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("steps: [{tools: [serch]}]", "steps[1].tools has the unknown tool 'serch': did you mean search?"),
        ("steps: [{limits: {max_token: 1}}]", "did you mean max_tokens?"),
        ("steps: [{limits: {max_cost: true}}]", "max_cost must be a number"),
        ("steps: [{limits: {max_cost: }}]", "max_cost has no value"),
        ("steps: [{when: {regex: '('}}]", "steps[1].when.regex is a broken pattern (unclosed group)"),
        ("steps: [{when: {regex: '(a{999}){9999}'}}]", "broken pattern"),
        ('steps: [{when: {regex: "\\bfix"}}]', "use single ones"),
        ("steps: [{when: {}}]", "needs keywords or a regex"),
        ("gates: [{contains: a, command: b}]", "gates[1] needs exactly one"),
        ("gates: [{regex: '(?=a)'}]", "look-around"),
        ("gates: [{json_schema: {type: text}}]", "is not a JSON Schema"),
        ("gates:  ## Findings", "gates must be"),
        ("gate: []", "did you mean gates?"),
    ],
)
def test_a_fault_names_its_line_and_cause(desk, line, message):
    path = desk.own("flows/x.yaml", f"description: x\n{line}\n")
    found = refusal(flows, desk)
    assert found.startswith(f"{path}:2: ") and message in found


def test_two_files_of_one_name_are_refused(desk):
    desk.own("flows/x.yaml", FLOW)
    desk.own("flows/x.yml", FLOW)
    assert "same name" in refusal(flows, desk)
