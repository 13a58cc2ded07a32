import hashlib
import json
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

both = pytest.mark.parametrize("machine", ["bubblewrap", "bare"], indirect=True)
INDEX = "index.crates.io-1949cf8c6b5b557f"


def download_crate(machine):
    """Leave in the user's Cargo home what a download of the crate `rate` would."""
    manifest = '[package]\nname = "rate"\nversion = "1.0.0"\nedition = "2021"\n'
    machine.write({"rate/Cargo.toml": manifest, "rate/src/lib.rs": "pub const RATE: u8 = 7;"}, machine.folder)
    registry = machine.home / ".cargo/registry"
    (crate := registry / "cache" / INDEX / "rate-1.0.0.crate").parent.mkdir(parents=True)
    with tarfile.open(crate, "w:gz") as archive:
        archive.add(machine.folder / "rate", "rate-1.0.0")
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = json.dumps({"name": "rate", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}})
    index = {"config.json": '{"dl": "http://127.0.0.1"}', ".cache/ra/te/rate": f"\3\2\0\0\0etag: x\0001.0.0\0{entry}\0"}
    machine.write(index, registry / "index" / INDEX)


@both
async def test_cargo_builds_a_worktree_with_crates_that_the_user_has_downloaded(machine):
    machine.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    manifest = '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nrate = "1"\n'
    machine.commit({"Cargo.toml": manifest, "src/main.rs": "fn main() {}", ".gitignore": "target/\n"})
    download_crate(machine)
    workspace = machine.worktree()
    machine.write({"src/main.rs": 'fn main() { println!("{}", rate::RATE) }'}, workspace.root)
    assert (await workspace.run("cargo run -q", timeout=60)).output == "7\n"


@both
async def test_npm_installs_and_has_the_users_settings_without_their_tokens(machine):
    machine.write({".npmrc": "save-prefix=~\n//127.0.0.1/:_authToken=heron\n"}, machine.home)
    machine.write({"package.json": "{}", "dep/package.json": '{"name": "dep", "version": "1.0.0"}'})
    done = await machine.run("npm install --install-links ./dep && cat $npm_config_userconfig")
    assert done.output.endswith("\nsave-prefix=~\n")
    assert (machine.root / "node_modules/dep/package.json").exists()


@both
async def test_uv_makes_an_environment_and_installs_into_it(machine):
    with zipfile.ZipFile(machine.root / "dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "print('imported')")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    machine.env["PATH"] = f"{Path(sys.executable).parent}:{machine.env['PATH']}"
    done = await machine.run(f"uv venv -q -p {sys.executable} && uv pip install -q *.whl && .venv/bin/python -m dep")
    assert done.output == "imported\n"
