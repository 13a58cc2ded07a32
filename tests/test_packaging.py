import subprocess
import sys
import zipfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(site, tmp_path):
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        files = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert {str(path.relative_to(ROOT / "src")) for path in files} <= set(wheel.namelist())
    site.env["PYTHONPATH"] = str(tmp_path / "installed")
    where = site.spawn("-c", "import relevo; print(relevo.__file__)", program=[sys.executable]).communicate()[0]
    assert where.startswith(str(tmp_path)) and site.json("demo")["status"] == "complete"


def test_make_run_passes_on_the_flags_that_its_advice_names(site, provider):
    provider.on("$(it's)", "Done.")
    make = "make", "-C", ROOT, "-o", ".venv/core", f"BIN={Path(sys.executable).parent}", "run", f"DIR={site.workspace}"
    _, said = site.spawn("TASK=$(it's)", "ARGS=--max-tokens 10", program=make).communicate()
    assert "ARGS=" in said and "--max-tokens" in said and not provider.requests
    assert site.json("show", "last")["request"] == "$(it's)"
