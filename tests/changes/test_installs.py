"""A writer adds a dependency, with real package managers and packages from a folder."""

import json
import subprocess
import sys
import zipfile

import pytest
from support.repos import commit, edit, files, shell, writer
from support.sandbox import mounts  # noqa: F401

pytestmark = pytest.mark.usefixtures("mounts")
NODE = {
    "package.json": '{"name": "app", "version": "1.0.0"}',
    "tiny/package.json": '{"name": "tiny", "version": "1.0.0"}',
    "tiny/index.js": "module.exports = 7\n",
    ".gitignore": "node_modules\n",
    ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n",
}


@pytest.mark.parametrize("manager", ["npm", "pnpm"])
async def test_the_check_and_later_tasks_have_it_and_the_user_is_told(site, provider, built, manager):
    commit(site, NODE)
    subprocess.run([manager, "install"], cwd=site.workspace, env=site.env, check=True, capture_output=True)
    before = files(site.workspace / "node_modules")
    provider.on("[add]", shell(f"{manager} add ./tiny"), "Added.")
    provider.on("[use]", shell("node -p 'require(\"tiny\")'"), "Used.")
    result = await site.run(
        "", plan=[writer("add", check="node -e 'require(\"tiny\")'"), writer("use", depends_on=["add"])]
    )
    assert (result.status, provider.of("[use]")[-1].results[0]) == ("complete", "7\n[exit 0]")
    assert "tiny" in json.loads(site.read("package.json"))["dependencies"]
    assert files(site.workspace / "node_modules") == before
    assert any(f"the checkout needs `{manager} install`" in line for line in result.tasks[0].evidence)
    assert f"{manager} install" in site.cli("wait", "last").stderr


async def test_a_lock_file_that_cannot_be_installed_does_not_pass_on_the_old_packages(site, provider):
    commit(site, NODE | {"node_modules/old/index.js": "", "package-lock.json": '{"lockfileVersion": 3}'})
    added = edit("package.json", '"version"', '"dependencies": {"gone": "file:gone.tgz"}, "version"')
    provider.on("[add]", added, edit("package-lock.json", "3", '3, "name": "app"'), "Added.")
    result = await site.run("", plan=[writer("add", check="true", max_attempts=1)])
    assert result.status != "complete" and "gone" not in site.read("package.json")
    assert "failed for package-lock.json" in result.checks[0].output


async def test_uv_installs_it_for_the_check_and_later_tasks(site, provider):
    site.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n')
    with zipfile.ZipFile(site.workspace / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "def main(): print(7)\n")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    subprocess.run(
        ["uv", "sync", "-q", "--offline", "-p", sys.executable], cwd=site.workspace, env=site.env, check=True
    )
    commit(site, {".gitignore": ".venv\n"})
    provider.on("[add]", shell("uv add -q ./tiny-1-py3-none-any.whl"), "Added.")
    provider.on("[use]", shell("uv run tiny"), "Used.")
    result = await site.run("", plan=[writer("add", check="uv run tiny"), writer("use", depends_on=["add"])])
    assert (result.status, provider.of("[use]")[-1].results[0]) == ("complete", "7\n[exit 0]")
    assert "tiny" in site.read("uv.lock") and site.read(".venv/bin/tiny") is None
