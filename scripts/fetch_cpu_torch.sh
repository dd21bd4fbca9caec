#!/usr/bin/env bash
# Prints the path of a wheel for the given Python: the CPU build of the torch release in constraints.txt.
# It is downloaded once, into .tools/torch.
set -euo pipefail

root="$(cd "$(dirname "$0")/.." && pwd)"
pin=$(grep '^torch==' "$root/constraints.txt")
folder="$root/.tools/torch/${pin#*==}-$("$1" -c 'import sys; print(sys.implementation.cache_tag)')"
download=("$1" -m pip download --quiet --disable-pip-version-check --no-deps --dest "$folder")

fetch() {
    if [ "$(uname -s)" != Linux ]; then
        "${download[@]}" "$pin" # The default build has no CUDA there.
    elif ! "${download[@]}" "$pin+cpu" 2>/dev/null; then
        # PyPI's Linux build is the CUDA one. Unless pip's own sources have the CPU build, it comes from its makers.
        "${download[@]}" --index-url https://download.pytorch.org/whl/cpu "$pin+cpu" || "${download[@]}" "$pin"
    fi
}

if [ ! -e "$folder/fetched" ]; then
    rm -rf "$folder"
    fetch >&2
    touch "$folder/fetched"
fi
echo "$folder"/torch-*.whl
