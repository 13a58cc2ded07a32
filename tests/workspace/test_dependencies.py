import subprocess
import sys

import pytest
from support.sandbox import every_mode

SHOP = {"src/shop/__init__.py": "TAX = 21\n", ".gitignore": ".venv/\n.env\n__pycache__/\nnode_modules/\ntarget/\n"}
FINDER = """
import importlib.util, sys
MAPPING = {{"shop": {!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
def install():
    sys.meta_path.append(Finder)
"""


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


def untracked(machine, workspace):
    return machine.git("status", "-s", "-uall", cwd=workspace.root)


@every_mode
@pytest.mark.parametrize("style", ["path", "finder"])
async def test_an_editable_install_outside_the_checkout_imports_the_worktree(machine, style):
    machine.commit(SHOP)
    venv = machine.home / ".venv"
    finder = {"shop.pth": "import finder; finder.install()", "finder.py": FINDER.format(f"{machine.root}/src/shop")}
    machine.write(
        {"dep.py": ""} | (finder if style == "finder" else {"shop.pth": f"{machine.root}/src"}), make_venv(venv)
    )
    machine.env["PATH"] = f"{venv}/bin:{machine.env['PATH']}"
    workspace = machine.worktree()
    machine.write({"src/shop/__init__.py": "TAX = 10\n"}, workspace.root)
    done = await workspace.run("python -c 'import dep, shop; print(shop.TAX)'", timeout=20)
    assert done.output == "10\n"
    assert untracked(machine, workspace) == " M src/shop/__init__.py\n"
