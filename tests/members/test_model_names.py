"""The hosted models that users are shown are on LiteLLM's list, with no retirement announced."""

import re
from pathlib import Path

from topla_lc.members.api.library import load_litellm

ROOT = Path(__file__).resolve().parents[2]
SHOWN = ["README.md", "docs/*.md", "cookbook/*.*", "integrations/*/*.*", "topla_lc/**/*.py"]
# Other names after "openai/" stand for the user's own server.
HOSTED = re.compile(r"\b(openai(?=/(?:gpt-|o\d))|anthropic|gemini|deepseek|mistral|xai)/([a-z][\w.-]*\w)")


def test_every_hosted_model_that_is_shown_is_current():
    listed = load_litellm().model_cost
    names = {name for files in SHOWN for path in ROOT.glob(files) for name in HOSTED.findall(path.read_text())}
    entries = {model: listed.get(f"{provider}/{model}") or listed.get(model) for provider, model in names}
    assert len(entries) >= 3
    assert [model for model, entry in entries.items() if entry is None] == []
    assert {model: entry["deprecation_date"] for model, entry in entries.items() if "deprecation_date" in entry} == {}
