"""Fit an ensemble on labelled examples, save it, and load it again.

python cookbook/fit_save_load.py [MODEL ...]
"""

import csv
import sys
from importlib.resources import files

from topla_lc import ChatEnsemble

models = sys.argv[1:] or ["hf:google/flan-t5-small", "hf:openai-community/gpt2"]
# Dicts with `question` and `gold`, here some of the demo's. The name of a CSV, xlsx or JSON Lines file works too.
examples = list(csv.DictReader((files("topla_lc.demo") / "tenant_messages.csv").read_text().splitlines()))[:50]

# With `samples`, a second run reuses the replies and calls no model twice.
fitted = ChatEnsemble(models=models, task="choice").fit(examples, samples="tenants.samples.db")
report = fitted.report
for name, line in {**report["members"], "plain vote": report["vote"], "ensemble": report["ensemble"]}.items():
    print(f"{name:30} {line['accuracy']:.0%} of {report['rows']} unseen rows")
fitted.save("tenants")

llm = ChatEnsemble.load("tenants")
print("It calls", ", ".join(llm.team))
print(llm.invoke("Can I pay on Monday instead?").content)
