from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies
from support.written import refusal

from relevo.domain.errors import UsageError
from relevo.settings.documents import yaml_document
from relevo.settings.yaml_tree import parse


def read(text):
    return yaml_document(Path("f.yaml"), text).data


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", ":3: a is given twice"),
        ('{"a": 1,\n"a": 2}', ":2: a is given twice"),
        ("a:\n\tb: 1\n", "spaces, not tabs"),
        ("a: 1\ncheck: ! grep x y\n", ":2: YAML reads a leading ! as a tag"),
        ("é: Fix issue #12 today\n", "as a comment"),
        ("a: *.py\n", "quote"),
        ("a: 'open\nb: 1\n", ":1: not valid YAML"),
        ("a: 1\n---\nb: 2\n", ":3: a second YAML document"),
        ("a: 1\nb: \x1b[0m\n", ":2: holds the control character U+001B"),
        ("a: &a [*a]\n", "refers to no anchor"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param("[" * 500_000, "nest", id="deep"),
        pytest.param("a: " + "[" * 60 + "]" * 60, "50 levels deep", id="nested"),
        ("a:\xa0b\nc: d\n", "no-break spaces"),
        ("```yaml\na: b\n```\n", "Markdown fence"),
    ],
)
def test_yaml_that_would_be_misread_is_refused(text, message):
    assert message in refusal(read, text)


def test_anchors_merge_and_own_keys_win():
    assert read("x: &x {a: b, c: d}\ny: {c: e, <<: *x}\n---\n")["y"] == {"a": "b", "c": "e"}


def test_json_with_escaped_emoji_is_read():
    assert read('{"a": "\\ud83d\\ude00"}') == {"a": "😀"}


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(strategies.lists(strategies.sampled_from(["a", "1", "on", " ", ", ", *"[]-.,#:'", "\nb: "]), max_size=6))
def test_the_shortcut_for_simple_lines_agrees_with_yaml(pieces):
    for text in ("key: {}\n", "key: [{}]\n"):
        text = text.format("".join(pieces))
        with suppress(UsageError):
            assert read(text) == parse(text)
