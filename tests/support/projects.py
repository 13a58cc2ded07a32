"""A small project of each kind, as its developer would have set it up. Each has a rate of 1, and a test of that."""

import hashlib
import io
import json
import sys
import sysconfig
import tarfile
import zipfile
from typing import NamedTuple


class Project(NamedTuple):
    files: dict
    set_up: str
    suite: str
    source: str  # which holds the rate
    add: str = ""  # adds the dependency `tiny`, and a test that needs it
    lock: str = ""
    is_detected: bool = True  # Relevo finds the suite by itself


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def registry(url):
    """By path, the files of a registry at `url` that has `tiny` for each package manager."""
    crate = tarred(
        {"tiny-1.0.0/Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\n', "tiny-1.0.0/src/lib.rs": ""}
    )
    checksum, module = hashlib.sha256(crate).hexdigest(), "module example.com/tiny\n"
    wheel = {
        "tiny.py": "",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    package = tarred({"package/package.json": '{"name": "tiny", "version": "1.0.0"}', "package/index.js": ""})
    dist = {"tarball": f"{url}/files/tiny-1.0.0.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    versions = {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}}
    listing = {"dist-tags": {"latest": "1.0.0"}, "versions": versions, "time": {"1.0.0": "2020-01-01T00:00:00.000Z"}}
    return {
        "tiny-1-py3-none-any.whl": zipped(wheel),
        "tiny": json.dumps({"name": "tiny", **listing}).encode(),
        "files/tiny-1.0.0.tgz": package,
        "config.json": json.dumps({"dl": f"{url}/crates"}).encode(),
        "ti/ny/tiny": json.dumps(
            {"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}}
        ).encode(),
        "crates/tiny/1.0.0/download": crate,
        "example.com/tiny/@v/list": b"v1.0.0\n",
        "example.com/tiny/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
        "example.com/tiny/@v/v1.0.0.mod": module.encode(),
        "example.com/tiny/@v/v1.0.0.zip": zipped(
            {"example.com/tiny@v1.0.0/go.mod": module, "example.com/tiny@v1.0.0/tiny.go": "package tiny\n"}
        ),
    }


EXTENSION = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
BUILD_EXTENSION = (
    f"cc -shared -fPIC -I{sysconfig.get_path('include')} src/fast.c -o src/fast{sysconfig.get_config_var('EXT_SUFFIX')}"
)
MONOREPO = {
    ".gitignore": "node_modules\ndist\n",
    "packages/rate/package.json": '{"name": "rate", "version": "1.0.0", "main": "index.js"}',
    "packages/rate/index.js": "module.exports = 1 * require('./dist/built')\n",
    "test.js": "require('assert').equal(require('rate'), 1)\n",
}
BUILD_PACKAGE = "mkdir packages/rate/dist && echo 'module.exports = 1' > packages/rate/dist/built.js"
# As those of Autoconf and Libtool do, it writes the folder into a Makefile, a wrapper and the program.
CONFIGURE = """
cat > Makefile <<END
check: tester
\t./run-test
tester: tester.c
\tcc -g -DFOLDER='"$PWD"' tester.c -o tester
END
printf '#!/bin/sh\\nexec "%s/tester"\\n' "$PWD" > run-test
chmod +x run-test
touch config.status
"""

# The commands are given the registry as $URL.
PROJECTS = {
    "uv": Project(
        {
            ".gitignore": ".venv\n*.so\n",
            "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n',
            "src/fast.c": EXTENSION,
            "src/rate.py": "import fast\nRATE = 1\n",
            "test_rate.py": "import unittest, rate\nclass Test(unittest.TestCase):\n"
            "    def test(self): assert rate.RATE == 1\n",
        },
        f"uv sync -q --offline -p {sys.executable} && {BUILD_EXTENSION}"
        ' && echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/app.pth"',
        ".venv/bin/python -m unittest",
        "src/rate.py",
        "uv add -q $URL/tiny-1-py3-none-any.whl && echo 'import tiny' >> test_rate.py",
        "uv.lock",
    ),
    "pnpm": Project(
        MONOREPO
        | {
            "package.json": '{"scripts": {"test": "node test.js"}, "dependencies": {"rate": "workspace:*"}}',
            "pnpm-workspace.yaml": "packages: [packages/*]\nupdateNotifier: false\n",
        },
        f"echo registry=$URL > ~/.npmrc && pnpm install --offline && {BUILD_PACKAGE}",
        "pnpm test",
        "packages/rate/index.js",
        "pnpm add -w tiny && echo \"require('tiny')\" >> test.js",
        "pnpm-lock.yaml",
    ),
    "npm": Project(
        MONOREPO | {"package.json": '{"workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}'},
        f"printf 'registry=%s\\naudit=false\\nupdate-notifier=false' $URL > ~/.npmrc && npm install && {BUILD_PACKAGE}",
        "npm test",
        "packages/rate/index.js",
        "npm install tiny && echo \"require('tiny')\" >> test.js",
        "package-lock.json",
    ),
    "cargo": Project(
        {
            ".gitignore": "target\n",
            "Cargo.toml": '[package]\nname = "rate"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
            "src/lib.rs": "pub const RATE: u8 = 1;\nmod more;\n#[test]\nfn rate() { assert!(RATE < 2); }\n",
            "src/more.rs": "",
        },
        'mkdir ~/.cargo && printf \'[source]\\ncrates-io.replace-with = "own"\\nown.registry = "sparse+%s/"\' $URL'
        " > ~/.cargo/config.toml && cargo fetch",
        "cargo test",
        "src/lib.rs",
        "cargo add tiny && cargo fetch && echo 'use tiny as _;' > src/more.rs",
        "Cargo.lock",
    ),
    # It imports nothing, since to compile `testing` takes many seconds.
    "go": Project(
        {
            "go.mod": "module rate\ngo 1.19\n",
            "main.go": 'package main\nconst rate = 1\nfunc main() { if rate > 1 { panic("too high") } }\n',
        },
        "go env -w GOPROXY=$URL GOSUMDB=off GOFLAGS=-buildvcs=false",
        "GOCACHE=$BUILT go run .",
        "main.go",
        "printf 'package main\\nimport _ \"example.com/tiny\"\\n' > more.go && go get example.com/tiny@v1.0.0",
        "go.sum",
        is_detected=False,
    ),
    "configure": Project(
        {
            ".gitignore": "Makefile\nrun-test\ntester\nconfig.status\n",
            "configure": CONFIGURE,
            "rate": "1",
            "tester.c": '#include <stdio.h>\nint main() { return fgetc(fopen(FOLDER "/rate", "r")) != \'1\'; }\n',
        },
        "sh configure",
        "make check",
        "rate",
    ),
}
