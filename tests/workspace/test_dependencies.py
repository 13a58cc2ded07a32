import subprocess
import sys

import pytest
from support.sandbox import every_mode, sandboxes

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
@pytest.mark.parametrize(("style", "place"), [("path", "inside"), ("finder", "inside"), ("path", "outside")])
async def test_an_editable_install_imports_the_worktree(machine, style, place):
    machine.commit(SHOP)
    venv = (machine.root if place == "inside" else machine.home) / ".venv"
    finder = {"shop.pth": "import finder; finder.install()", "finder.py": FINDER.format(f"{machine.root}/src/shop")}
    machine.write(
        {"dep.py": ""} | (finder if style == "finder" else {"shop.pth": f"{machine.root}/src"}), make_venv(venv)
    )
    workspace = machine.worktree()
    machine.write({"src/shop/__init__.py": "TAX = 10\n"}, workspace.root)
    if place == "outside":
        machine.env["PATH"] = f"{venv}/bin:{machine.env['PATH']}"
    python = ".venv/bin/python" if place == "inside" else "python"
    done = await workspace.run(f"{python} -c 'import dep, shop; print(shop.TAX)'", timeout=20)
    assert done.output == "10\n"
    assert untracked(machine, workspace) == " M src/shop/__init__.py\n"


@sandboxes
async def test_a_path_into_the_checkout_never_gives_its_code(machine):
    machine.commit(SHOP)
    workspace = machine.worktree()
    machine.write({"src/shop/__init__.py": "TAX = 10\n"}, workspace.root)
    done = await workspace.run(["cat", f"{machine.root}/src/shop/__init__.py"], timeout=20)
    assert done.output == "TAX = 10\n" if machine.mode != "bare" else done.exit_code == 1


@every_mode
async def test_node_workspace_packages_are_the_worktrees(machine):
    machine.commit(
        SHOP | {"packages/tax/index.js": "module.exports = 21", "node_modules/dep/index.js": "exports.n = 1"}
    )
    for name, target in (
        ("@shop/tax", "../../packages/tax"),
        ("tax", "../packages/tax"),
        (".bin/tax", "../tax/index.js"),
    ):
        (machine.root / "node_modules" / name).parent.mkdir(exist_ok=True)
        (machine.root / "node_modules" / name).symlink_to(target)
    workspace = machine.worktree()
    machine.write({"packages/tax/index.js": "module.exports = 10"}, workspace.root)
    script = 'require("@shop/tax") + require("tax") + require("./node_modules/.bin/tax") + require("dep").n'
    done = await workspace.run(f"mkdir node_modules/.vite && node -p '{script}'", timeout=20)
    assert done.output == "31\n"
    assert untracked(machine, workspace) == " M packages/tax/index.js\n"


@sandboxes
async def test_the_checkout_and_what_it_lends_cannot_be_written(machine):
    machine.commit(SHOP | {".env": "A=1\n", ".venv/lib/x": "x\n"})
    workspace = machine.worktree()
    targets = (
        f".env .venv/lib/x '{machine.root}/src/shop/__init__.py' '{machine.root}/new' '{machine.root}/.git/config'"
    )
    done = await workspace.run(f"cat .env .venv/lib/x; for f in {targets}; do echo '#bad' >> \"$f\"; done", timeout=20)
    assert done.output.startswith("A=1\nx\n")
    assert not [path for path in machine.root.rglob("*") if path.is_file() and b"#bad" in path.read_bytes()]
    assert workspace.is_protected(workspace.root / ".env")


@every_mode
async def test_git_works_in_a_subfolder_and_sees_nothing_lent(machine):
    machine.commit(SHOP | {".env": "A=1\n", "src/.env": "B=2\n", ".venv/lib/x": ""})
    workspace = machine.worktree("src")
    done = await workspace.run(
        "echo x >> shop/__init__.py; cat ../.env .env; git status -s; git diff --stat", timeout=20
    )
    assert done.output.startswith("A=1\nB=2\n M shop/__init__.py\n src/shop/__init__.py | 1 +")
    (workspace.root.parent / ".gitignore").unlink()
    assert "??" not in untracked(machine, workspace)


@sandboxes
async def test_dependencies_that_are_links_in_the_checkout_are_lent_too(machine):
    machine.write({"elsewhere/x": "x\n"}, machine.home)
    (machine.root / "deps").symlink_to(machine.home / "elsewhere")
    machine.commit({".gitignore": "deps\n"})
    done = await machine.worktree().run(["cat", "deps/x"], timeout=20)
    assert done.output == "x\n"
