#!/bin/sh
# Installs LiteLLM's proxy and this checkout into .tools/proxy, where the tests look for them.
# The proxy pins many of its dependencies, so it gets an environment of its own.
set -eu

root="$(cd "$(dirname "$0")/.." && pwd)"
prefix="$root/.tools/proxy"

if [ -e "$prefix/installed" ] && [ "$prefix/installed" -nt "$root/pyproject.toml" ]; then
    exit 0
fi

"${PYTHON:-python3}" -m venv --without-pip "$prefix"
# Without prisma, the proxy refuses a missing key with a 500 and not a 401. No database is used.
"$root/scripts/uv.sh" pip install --python "$prefix/bin/python" 'litellm[proxy]' 'prisma>=0.11,<1' --editable "$root"
touch "$prefix/installed"
