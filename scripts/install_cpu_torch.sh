#!/usr/bin/env bash
# Installs the CPU build of the torch release in constraints.txt for the given Python.
set -euo pipefail
pin=$(grep '^torch==' "$(dirname "$0")/../constraints.txt")
install=("$1" -m pip install --quiet)

if [ "$(uname -s)" != Linux ]; then
  "${install[@]}" "$pin" # The default build has no CUDA there.
elif ! "${install[@]}" "$pin+cpu" 2>/dev/null; then
  # PyPI's Linux build is the CUDA one. Unless pip's own sources have the CPU build, it comes from its makers.
  "${install[@]}" --no-deps --index-url https://download.pytorch.org/whl/cpu "$pin+cpu" || "${install[@]}" "$pin"
fi
