#!/bin/sh
# Install the programs that the tests use for real, where they are missing: from Debian, or else from conda-forge.
# What does not come from Debian goes into the folder given, or .venv/programs. Put its `bin` first on PATH.
set -eu
here=$(dirname "$0")
prefix=${1:-"$(cd "$here/../.." && pwd)/.venv/programs"}
PATH="$prefix/bin:$PATH"
pnpm_version=11.14.0
debian="" conda=""

need() { # a program, its Debian package, its conda-forge package
    command -v "$1" >/dev/null || { debian="$debian $2"; conda="$conda $3"; }
}

from_conda() {
    [ -d "$prefix/conda-meta" ] && verb=install || verb=create
    micromamba "$verb" -y -q -p "$prefix" -c conda-forge "$@"
}

# pnpm needs Node 22.13, and most Go projects a recent Go. Debian 12 has neither.
recent=""
node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2213 ? 1 : 0)' 2>/dev/null || recent="nodejs=22"
if command -v micromamba >/dev/null; then
    command -v go >/dev/null || recent="$recent go-nocgo"
    [ -z "$recent" ] || from_conda $recent
elif [ -n "$recent" ]; then
    echo "The tests need Node 22.13 or later. Install it, or micromamba, and try again." >&2
    exit 1
fi

ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need initdb postgresql postgresql
[ -x /usr/sbin/pgbouncer ] || need pgbouncer pgbouncer ""
need openssl openssl openssl
need redis-server redis-server redis-server
need bwrap bubblewrap bubblewrap
need git-lfs git-lfs git-lfs
need npm npm nodejs
need go golang-go go-nocgo
need cargo cargo rust
need chromium chromium ""

if [ -n "$debian" ]; then
    [ "$(id -u)" = 0 ] && sudo="" || sudo=$(command -v sudo || echo none)
    if command -v apt-get >/dev/null && [ "$sudo" != none ]; then
        echo "Installing for the tests:$debian"
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian >/dev/null
    elif command -v micromamba >/dev/null; then
        [ -z "$(echo $conda)" ] || from_conda $conda
        command -v chromium >/dev/null || echo "The dashboard's tests need chromium on PATH." >&2
        command -v pgbouncer >/dev/null || echo "The tests of poolers need pgbouncer on PATH." >&2
    else
        echo "The tests need these programs. Install them, or micromamba, and try again:$debian" >&2
        exit 1
    fi
fi

if [ ! "$here/node_modules/.installed" -nt "$here/package.json" ]; then
    npm install --prefix "$here" --no-package-lock --no-audit --no-fund --silent
    touch "$here/node_modules/.installed"
fi

if [ "$(pnpm --version 2>/dev/null)" != "$pnpm_version" ]; then
    mkdir -p "$prefix/conda-meta" # or micromamba would refuse the folder later
    npm install --global --prefix "$prefix" --no-audit --no-fund --silent "pnpm@$pnpm_version"
fi
