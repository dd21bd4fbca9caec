#!/bin/sh
# Runs uv, which is installed into .tools/uv the first time.
# It unpacks a wheel once and links it into every environment, so a second environment takes seconds.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/uv"

if [ ! -x "$prefix/bin/uv" ]; then
    "${PYTHON:-python3}" -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check 'uv>=0.9,<1' >&2
fi
exec "$prefix/bin/uv" --quiet "$@"
