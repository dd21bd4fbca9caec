#!/bin/sh
# Installs LiteLLM's proxy and this checkout into .tools/proxy, where the tests look for them.
# The proxy pins many of its dependencies, so it gets an environment of its own.
set -eu

root="$(cd "$(dirname "$0")/.." && pwd)"
prefix="$root/.tools/proxy"

if [ -e "$prefix/installed" ] && [ "$prefix/installed" -nt "$root/pyproject.toml" ]; then
    exit 0
fi

"${PYTHON:-python3}" -m venv "$prefix"
"$prefix/bin/python" -m pip install --quiet --disable-pip-version-check 'uv>=0.9,<1'
# Without prisma, the proxy refuses a missing key with a 500 and not a 401. No database is used.
"$prefix/bin/uv" pip install --quiet --python "$prefix/bin/python" 'litellm[proxy]' 'prisma>=0.11,<1' --editable "$root"
touch "$prefix/installed"
