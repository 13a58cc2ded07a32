import json
import subprocess
import sys
from pathlib import Path

import pytest

from relevo.api import Relevo
from relevo.domain.errors import LedgerError, RelevoError


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (["rnu", "--json"], "usage"),
        (["show", "--json"], "usage"),
        (["list", "--limit", "many", "--json"], "usage"),
        (["run", "--json", "x", "--max-cost", "-7"], "usage"),
        (["run", "--json", "x", "-C", "not-\udcff-utf8"], "usage"),
        (["show", "abc", "--json"], "not_found"),
    ],
)
def test_bad_input_is_json_too(cli, words, kind):
    done = cli(*words, status=2)
    assert json.loads(done.out) == {"error": done.err.removeprefix("relevo: ").rstrip(), "kind": kind}


def test_json_as_text_is_not_the_flag(cli):
    assert not cli("tell", "abc", "--", "--json", status=2).out


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (LedgerError("No."), "ledger"),
        (RelevoError("No."), "failed"),
        (OSError("No."), "system"),
        (KeyError(), "internal"),
    ],
)
def test_each_failure_has_its_kind_and_only_a_fault_of_ours_a_traceback(cli, monkeypatch, error, kind):
    async def fail(*given, **named):
        raise error

    monkeypatch.setattr(Relevo, "runs", fail)
    done = cli("list", "--json", status=1)
    assert json.loads(done.out)["kind"] == kind
    assert ("in fail\n" in done.err) == (kind == "internal")


def test_a_full_disk_on_stdout_is_one_line(site):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "relevo", "list", "--json"]
        done = subprocess.run(command, env=site.env, cwd=site.workspace, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "relevo: [Errno 28] No space left on device\n")
