"""Records of objects and of tool calls, in which each member has its own weak spot."""

LINE = {"type": "object", "properties": {"item": {"type": "string"}, "qty": {"type": "integer"}}}
INVOICE = {
    "type": "object",
    "properties": {"date": {"type": "string"}, "total": {"type": "number"}, "lines": {"type": "array", "items": LINE}},
    "required": ["date", "total", "lines"],
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}, "why": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "hotel")]


def invoice(n, member=None):
    """Only a reads every date. It misreads every third total, b invents lines, and c drops them."""
    lines = [{"item": "desk", "qty": n}, {"item": "green lamp", "qty": 500}]
    return {
        "date": f"day {n + 1000 * (member in ('b', 'c') and n % 2 == 0)}",
        "total": n + 0.5 * (member == "a" and n % 3 == 0),
        "lines": lines[: 1 if member == "c" and n % 4 == 0 else 2]
        + [{"item": "tip", "qty": -1}] * (member == "b" and n % 5 == 0),
    }


def calls(n, member=None):
    """Every third question needs no call. On every second, b and c name the same wrong city."""
    city = "Bern" if member in ("b", "c") and n % 2 == 0 else f"town {n}"
    return [{"name": ("weather", "hotel")[n % 3], "args": {"city": city}}] if n % 3 < 2 else []


def records(answer, count, start=0, **shared):
    outputs = [{name: {"answers": [answer(n, name)]} for name in "abc"} for n in range(start, start + count)]
    return [
        {"id": n, "question": f"Number {n}", "gold": answer(n), "outputs": own, **shared}
        for n, own in enumerate(outputs, start)
    ]


def with_verdicts(rows):
    """`correct` in place of `gold`."""
    for row in rows:
        gold = row.pop("gold")
        for output in row["outputs"].values():
            output["correct"] = [answer == gold for answer in output["answers"]]
    return rows
