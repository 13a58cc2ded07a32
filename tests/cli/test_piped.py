import subprocess

import pytest


@pytest.mark.parametrize("words", [["Why?"], ["Why?", "-"]])
def test_what_is_piped_follows_the_text(site, provider, words):
    provider.on("", "Done.")
    site.cli("run", *words, stdin="\ufeffKeyError: heron\n")
    assert provider.requests[0].prompt == "Why?\n\nKeyError: heron"


def test_a_silent_pipe_is_passed_over_unless_the_last_word_is_a_dash(site, provider):
    provider.on("", "Done.")
    waiting = site.spawn("run", "Why?", "-", stdin=subprocess.PIPE)
    going_on = site.spawn("run", "Explain cd -", stdin=subprocess.PIPE)
    assert going_on.wait(30) == 0 and "passed over" in going_on.communicate()[1] and waiting.poll() is None
    waiting.communicate("Late.", timeout=30)
    assert [request.prompt for request in provider.requests] == ["Explain cd -", "Why?\n\nLate."]


def test_a_plan_on_stdin_is_not_taken_for_the_request(site, provider):
    provider.on("", "Done.")
    site.cli("run", "Sum up.", "--plan", "/dev/stdin", stdin="- {name: a, command: echo heron}")
    assert "## a" in provider.requests[0].prompt
