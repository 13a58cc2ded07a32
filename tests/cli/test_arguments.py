import pytest
from support import cli_reference

from relevo.cli.arguments import options, parse


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["fix", "the", "bug"], "fix the bug"),
        (["fix", "--json", "the", "--max-cost", "1", "bug"], "fix the bug"),
        (["--json", "--", "--force", "is", "-", "broken"], "--force is - broken"),
        (["- first\n- second"], "- first\n- second"),
        (["--plan", "p.yaml"], ""),
    ],
)
def test_the_text_needs_no_quotes(words, text):
    assert parse(["run", *words]).text == text


def test_only_the_flags_given_become_options():
    assert options(parse(["run", "x", "--max-cost", "0", "--read-only"])) == {"max_cost": "0", "read_only": True}
    assert parse(["retry", "last", "--json", "lint"]).task == "lint"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["resum"], "relevo resume"),
        (["explain this code"], 'relevo run "TEXT"'),
        (["-C", ".", "run", "x"], "comes first"),
        (["run"], "nothing to do"),
        (["rnu", "x"], "Did you mean: relevo run"),
        (["run", "x", "--max-cots", "1"], "'--max-cots'. Did you mean: --max-cost"),
        (["run", "x", "--readonly"], "Did you mean: --read-only"),
        (["run", "x", "--zzz"], "'--zzz'. See: relevo run --help"),
        (["--modle=a/b"], "Did you mean: --model"),
        (["run", "x", "-C", "missing"], "not a folder"),
        (["run", "x", "--max-cost", "-7"], "--max-cost"),
        (["run", "x", "--max-tokens", "nan"], "--max-tokens"),
        (["run", "x", "--max-turns", ""], "--max-turns"),
        (["run", "x", "--model", "gpt"], "provider/name"),
        (["run", "x", "--queue", "gpu"], "--detach"),
        (["run", "x", "--session", "nope"], "no session"),
        (["show", "last"], "no runs yet"),
        (["show", "last", "-C", "missing"], "not a folder"),
        (["list", "--limit", "0"], "1 to 10,000"),
        (["answer", "q1", "yes"], "no question"),
        (["roles", "wizard"], "developer"),
        (["flows", "--flow", "audti"], "audit"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_spent(cli, provider, words, said):
    done = cli(*words, status=2)
    assert said in done.err and done.err.count("\n") == 1
    assert not done.out and not provider.requests


@pytest.mark.parametrize(("words", "usage"), [([], "relevo [COMMAND]"), (["undo"], "relevo undo RUN")])
def test_help_is_also_a_word(capsys, words, usage):
    with pytest.raises(SystemExit, match="0"):
        parse(["help", *words])
    assert capsys.readouterr().out.startswith(f"usage: {usage}")


def test_the_version_is_the_packages(cli):
    assert cli("--version").out.startswith("relevo 0.")


def test_without_a_terminal_the_chat_prints_help(cli):
    assert "resume" in cli(status=2).err


def test_the_reference_is_up_to_date():
    assert cli_reference.PAGE.read_text() == cli_reference.page(), "run: python tests/support/cli_reference.py"
