from pathlib import Path

import pytest
from support.written import refusal

from relevo.settings.documents import yaml_document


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
