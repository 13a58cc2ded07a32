"""A field added to a copy of the package is all that a new option needs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import relevo

FIELDS = """
    extra_dir: Annotated[
        tuple[str, ...], Option("one more folder", "DIR", "grant", resumes=True, remote=True, entries="paths")
    ] = ()
    mood: Annotated[Literal["calm", "keen"] | None, Option("how it feels", "MOOD")] = None
"""
PROBE = """
import json
from pathlib import Path
from relevo.cli.arguments import command_parser, options, parse
from relevo.server.bodies import Start
from relevo.settings import load_settings

env = {"RELEVO_HOME": "home"}
given = load_settings(None, env, options(parse(["run", "--extra-dir", "a", "--mood", "keen"]))).options
print(json.dumps({
    "flags": [given.extra_dir, given.mood],
    "resume": command_parser("resume").format_help(),
    "http": Start.__struct_fields__,
    "untrusted": [line.split()[0] for line in load_settings(Path.cwd(), env).ignored],
}))
"""


@pytest.fixture
def package(site):
    copy = shutil.copytree(Path(relevo.__file__).parent, site.folder / "copy" / "relevo")
    source, line = copy / "domain" / "options.py", "class Options(Limits, frozen=True, kw_only=True):"
    source.write_text(source.read_text().replace(line, line + FIELDS))
    return copy.parent


def test_a_new_option_is_one_field(site, package):
    site.write(".relevo/config.toml", 'extra_dir = ["b"]\nmood = "calm"')
    env = site.env | {"PYTHONPATH": str(package)}
    found = json.loads(subprocess.check_output([sys.executable, "-c", PROBE], env=env, cwd=site.workspace))
    assert found["flags"] == [[str(site.workspace / "a")], "keen"]
    assert "--extra-dir" in found["resume"] and "--mood" not in found["resume"]
    assert "extra_dir" in found["http"] and "mood" not in found["http"]
    assert found["untrusted"] == ["extra_dir", "mood"]
