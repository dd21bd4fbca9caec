#!/bin/sh
# Installs the lowest release of each dependency that pyproject.toml allows into .tools/lowest, for `make test-lowest`.
set -eu

root="$(cd "$(dirname "$0")/.." && pwd)"
prefix="$root/.tools/lowest"

if [ -e "$prefix/installed" ] && [ "$prefix/installed" -nt "$root/pyproject.toml" ]; then
    exit 0
fi

"${PYTHON:-python3}" -m venv "$prefix"
"$prefix/bin/python" -m pip install --quiet --disable-pip-version-check 'uv>=0.9,<1'
"$prefix/bin/uv" pip compile --quiet --python "$prefix/bin/python" --resolution lowest-direct "$root/pyproject.toml" \
    >"$prefix/requirements.txt"
"$prefix/bin/uv" pip install --quiet --python "$prefix/bin/python" -r "$prefix/requirements.txt" \
    hypothesis pandas psutil pytest pytest-asyncio pytest-socket
touch "$prefix/installed"
