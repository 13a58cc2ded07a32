"""A check never passes or fails on a build that is older than the patch."""

import json

import pytest
from support.repos import commit, shell, writer


async def test_a_workspace_package_is_built_before_the_tests_that_import_it(site, provider):
    manifest = json.dumps({"name": "lib", "scripts": {"build": "cp src/a.js dist"}})
    sources = {"lib/package.json": manifest, "lib/src/a.js": "one\n", "wanted": "one\n"}
    commit(site, {".gitignore": "dist\nnode_modules\n", "lib/dist/a.js": "one\n", "node_modules/.x": "", **sources})
    (site.workspace / "node_modules/lib").symlink_to("../lib")
    suite = "cmp wanted node_modules/lib/dist/a.js"
    site.configure(f'test_command = "test -z $TURBO_FORCE || {suite}"')  # as Turborepo replays a pass
    provider.on("[both]", shell("echo two | tee wanted lib/src/a.js"), "Done.")
    provider.on("[later]", shell("touch notes"), "Done.")
    provider.on("[bad]", shell("echo three > lib/src/a.js"), "Done.")
    after = {"max_attempts": 1, "depends_on": ["both"]}
    result = await site.run("", plan=[writer("both"), writer("later", **after), writer("bad", **after)])
    assert ([(gap.task, gap.cause) for gap in result.gaps], result.caveats) == ([("bad", "check")], ())
    assert (site.read("lib/src/a.js"), site.read("lib/dist/a.js")) == ("two\n", "one\n")


@pytest.mark.parametrize(
    ("suite", "own", "given", "lands"),
    [
        ("", None, ["python3 -m unittest"], False),
        ("", None, ["grep -q int fast.c"], True),
        ("", "python3 -m unittest", [], False),
        ("python3 -m unittest", "python3 -m unittest test_fast", [], False),
        ("python3 -m unittest", "touch fast.abi3.so && python3 -m unittest", [], True),
    ],
)
async def test_tests_cannot_judge_an_extension_that_nothing_builds(site, provider, suite, own, given, lands):
    site.configure(f'test_command = "{suite}"')
    tests = "import unittest\nclass Fast(unittest.TestCase):\n    def test_it(self): pass\n"
    commit(site, {".gitignore": "*.so\n", "fast.abi3.so": "built", "fast.c": "int a;\n", "test_fast.py": tests})
    provider.on("[fix]", shell("echo 'int b;' >> fast.c"), "Done.")
    result = await site.run("", plan=[writer("fix", check=own)], check=given)
    assert (result.status == "complete", "int b" in site.read("fast.c")) == (lands, lands)
    assert "fast.c may be untested" in (result.caveats[0].text if lands else result.gaps[0].reason)
