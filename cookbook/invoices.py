"""Extracts invoices field by field, and queues only the doubtful fields for a person to check.

python cookbook/invoices.py MODEL MODEL [MODEL ...]
"""

import datetime
import json
import random
import sys
from pathlib import Path

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from topla_lc import ChatEnsemble


class Line(BaseModel):
    item: str
    quantity: int


class Invoice(BaseModel):
    number: str
    due: datetime.date
    lines: list[Line]
    total: float


PRICES = {"desk": 240, "chair": 55, "lamp": 18, "shelf": 70, "cable": 4}


def example(number: int) -> dict:
    """A made-up invoice and its gold object. Use your own, as checked by a person."""
    draw = random.Random(number)
    issued, days = datetime.date(2025, 1, 1) + datetime.timedelta(draw.randrange(365)), draw.choice([14, 30])
    lines = [Line(item=item, quantity=draw.randint(1, 9)) for item in draw.sample(sorted(PRICES), draw.randint(1, 3))]
    listed = "\n".join(f"{line.quantity} x {line.item} at {PRICES[line.item]} each" for line in lines)
    total = sum(line.quantity * PRICES[line.item] for line in lines)
    return {
        "document": f"Invoice A-{number}, issued {issued:%d %B %Y}, payable within {days} days.\n{listed}",
        "gold": Invoice(number=f"A-{number}", due=issued + datetime.timedelta(days), lines=lines, total=total),
    }


if not sys.argv[1:]:
    print("usage: python cookbook/invoices.py MODEL MODEL [MODEL ...]  (each is asked about 65 invoices)")
    sys.exit()

prompt = ChatPromptTemplate(
    [("system", "Extract the invoice. Work out what it does not state."), ("user", "{document}")]
)

# A field below this confidence goes to review. With some hundreds of rows, fit(max_error=0.02) finds the threshold.
llm = ChatEnsemble(models=sys.argv[1:], min_confidence=0.8)
rows = [example(number) for number in range(60)]
fitted = llm.fit(rows, prompt=prompt, schema=Invoice, out="invoices", samples="invoices.samples.db")
for path, field in fitted.report["fields"].items():
    print(f"{path:18} {field['accuracy']:4.0%} right (plain vote {field['vote']:.0%}), {field['review']:.0%} to review")

extract = prompt | ChatEnsemble.load("invoices").with_structured_output(Invoice, review=True)
inbox = [{"document": example(number)["document"]} for number in range(100, 105)]
with Path("review_queue.jsonl").open("w", encoding="utf-8") as queue:
    for row, result in zip(inbox, extract.batch(inbox), strict=True):
        invoice, doubts = result["parsed"], result["review"]
        print(f"{invoice.number}: {'check ' + ', '.join(doubts) if doubts else 'booked'}")
        if doubts:
            # A path is not in `fields` if the doubt is about something that was left out, such as a line.
            check = {path: result["fields"].get(path) for path in doubts}
            queue.write(json.dumps(row | {"invoice": invoice.model_dump(mode="json"), "check": check}) + "\n")
