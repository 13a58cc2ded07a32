#!/bin/sh
# Install the programs that the tests use for real, where they are missing: from Debian, or else from conda-forge.
set -eu
here=$(dirname "$0")
conda_prefix="$here/../../.venv/programs"
PATH="$PATH:$conda_prefix/bin"
debian="" conda=""

need() { # a program, its Debian package, its conda-forge package
    command -v "$1" >/dev/null || { debian="$debian $2"; conda="$conda $3"; }
}

ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need initdb postgresql postgresql
need redis-server redis-server redis-server
need bwrap bubblewrap bubblewrap
need npm npm nodejs
need cargo cargo rust
need chromium chromium ""

if [ -n "$debian" ]; then
    [ "$(id -u)" = 0 ] && sudo="" || sudo=$(command -v sudo || echo none)
    if command -v apt-get >/dev/null && [ "$sudo" != none ]; then
        echo "Installing for the tests:$debian"
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian >/dev/null
    elif command -v micromamba >/dev/null; then
        [ -d "$conda_prefix" ] && verb=install || verb=create
        [ -z "${conda# }" ] || micromamba "$verb" -y -q -p "$conda_prefix" -c conda-forge $conda
        command -v chromium >/dev/null || echo "The dashboard's tests need chromium on PATH." >&2
    else
        echo "The tests need these programs. Install them, or micromamba, and try again:$debian" >&2
        exit 1
    fi
fi

if [ ! "$here/node_modules/.installed" -nt "$here/package.json" ]; then
    npm install --prefix "$here" --no-package-lock --no-audit --no-fund --silent
    touch "$here/node_modules/.installed"
fi
