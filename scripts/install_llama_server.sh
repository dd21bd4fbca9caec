#!/bin/sh
# Installs llama.cpp's CPU build from conda-forge into .tools/llama, where the tests look for it.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/llama"

if [ -x "$prefix/bin/llama-server" ] || command -v llama-server >/dev/null; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "llama-server is installed with micromamba, which is not on PATH." >&2
    echo "Install micromamba, or put your own llama-server on PATH." >&2
    exit 1
fi

micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'llama.cpp=*=cpu*'
"$prefix/bin/llama-server" --version
