#!/bin/sh
# Starts the proxy on 127.0.0.1. Arguments go to `litellm`, such as --port 4000 --num_workers 4.
set -eu

here="$(cd "$(dirname "$0")" && pwd)"
: "${LITELLM_MASTER_KEY:?set it to the key that clients must send, starting with sk-}"

# With these LiteLLM uses the lists that it ships with, and fetches none.
export LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True
export LITELLM_LOCAL_BLOG_POSTS=True LITELLM_LOCAL_POLICY_TEMPLATES=True LITELLM_LOCAL_AUTOROUTER_PRESETS=True

# A worker that is still importing LiteLLM would miss the default check of 5 s, and be restarted for ever.
export TIMEOUT_WORKER_HEALTHCHECK="${TIMEOUT_WORKER_HEALTHCHECK:-120}"

exec "$here/../../.tools/proxy/bin/litellm" --config "$here/config.yaml" --host 127.0.0.1 --telemetry False "$@"
