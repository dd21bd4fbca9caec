"""Votes and scores on outputs that are given as records."""

from tests.support import says
from topla_lc import ChatEnsemble, Member


def _member(name, k=1):
    """It fails if it is called, so every sample comes from the record."""
    return Member(says(AssertionError("called")), name=name, k=k)


def decided(*outputs, row=None, **settings):
    """The decision on one record, in which the members a, b, c... have these outputs. `row` holds its other keys."""
    outputs = dict(zip("abcdefg", outputs, strict=False))
    record = {"question": "q", "outputs": outputs, **(row or {})}
    models = [_member(name, len(output.get("samples") or output["answers"])) for name, output in outputs.items()]
    (decision,) = ChatEnsemble(models=models, **settings).predict([record], progress=False)
    return decision


def scored(answers, golds, row=None, **settings):
    """The report on one member that gives each of these answers to a question of its own."""
    records = [
        {"question": f"q{number}", "gold": gold, "outputs": {"a": {"answers": [answer]}}, **(row or {})}
        for number, (answer, gold) in enumerate(zip(answers, golds, strict=True))
    ]
    return ChatEnsemble(models=[_member("a")], **settings).evaluate(records, progress=False)
