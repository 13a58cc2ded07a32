"""Opt-in: a real model on a local server. docs/architecture.md has the command."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("REAL_MODEL_URL" not in os.environ, reason="opt-in: set REAL_MODEL_URL and REAL_MODEL")


@pytest.mark.timeout(900)
async def test_a_real_model_reads_a_file_of_this_repository_and_answers_from_it(site):
    site.env["OPENAI_BASE_URL"] = os.environ["REAL_MODEL_URL"]
    question = "Read the file LICENSE with read_file, then tell me which licence this project has."
    async with site.relevo(workspace=Path(__file__).parents[1], model=os.environ["REAL_MODEL"]) as relevo:
        run = await relevo.start(question, read_only=True, unattended=True, max_turns=6)
        result, transcript = await run.result(), await run.transcript()
    read = [each.subject for entry in transcript for each in getattr(entry, "observed", ())]
    assert (result.status, "LICENSE" in read, "MIT" in result.answer) == ("complete", True, True), transcript[1:]
    assert result.usage.total_tokens and not result.usage.unconfirmed_tokens
