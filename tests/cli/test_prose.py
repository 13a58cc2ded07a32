import re

import pytest

from relevo.cli.output.questions import chosen
from relevo.cli.terminal.prose import markdown, split_finished, tail
from relevo.domain.results import Question


def seen(lines):
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(lines))


@pytest.mark.parametrize(
    "source",
    [
        "<script>alert(1)</script>",
        "<!-- hidden -->",
        "[bold red]loud[/bold red] :smile:",
        "&#x202e;evil &#27;[2J",
        "[note]: http://hidden.example",
        "see __init__.py and\na second line",
    ],
)
def test_markup_that_is_not_markdown_is_shown_as_written(source):
    assert seen(markdown(source, 80)) == source


@pytest.mark.parametrize("source", ["<http://x/%1B[2J%E2%80%AE>", "```\x1b[2J\n\x1b[2J\x07\n```", "|a|\n|-|\n|\x9b2J|"])
def test_no_control_character_gets_through_any_element(source):
    shown = seen(markdown(source, 80))
    assert "2J" in shown and not re.search("[\x1b\x07\x9b\u202e]", shown)


def test_a_link_shows_its_address_and_a_table_cuts_nothing():
    assert seen(markdown("[docs](http://elsewhere.example)", 80)) == "docs (http://elsewhere.example)"
    assert seen(markdown(f"|a|b|\n|-|-|\n|{'x' * 100}|y|", 40)).count("x") == 100


def test_streaming_a_character_at_a_time_prints_what_the_whole_would():
    whole = "# Title\n\nSome text.\n\n1. one\n\n2. two\n\n```py\na = 1\n\nb = 2\n```\n\n| a |\n|---|\n| 1 |\n\nEnd."
    printed, rest = [], ""
    for character in whole:
        finished, rest = split_finished(rest + character)
        printed += markdown(finished, 80)
    assert printed and [*filter(None, printed + markdown(rest, 80))] == [*filter(None, markdown(whole, 80))]


def test_the_tail_of_a_long_code_block_is_still_code():
    assert seen(tail("```\n" + "".join(f"# {n}\n" for n in range(5000)) + "*end*", 80, 2)) == "  # 4999\n  *end*"


def test_a_number_picks_an_option_unless_the_options_are_numbers():
    def pick(options, words):
        return chosen(Question("q", "r", "root", "question", "Which?", options, 0), words)

    assert [pick(("a", "b"), "2"), pick(("a", "b"), "3"), pick(("4", "8"), "2")] == ["b", "3", "2"]
    assert [pick(("Python 2", "Python 3"), "2"), pick(("3.11 and later", "3.9 on S3"), "2")] == ["2", "3.9 on S3"]
