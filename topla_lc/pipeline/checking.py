"""Turns a decision into one about a reply that the user already has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from topla_lc.data import WHOLE, Call, Output, Record, Sample
from topla_lc.data.conversation import folded
from topla_lc.data.values import as_json, is_blank
from topla_lc.decide.checking import chance_of, standings
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.question import Question
from topla_lc.tasks import read_votes
from topla_lc.tasks.vetoes import is_barred


def reply_in(record: Record, column: str) -> Sample:
    """Text, a message, or the answer itself: a number, an object, or a list of topics or of calls."""
    named = {folded(str(key)): value for key, value in record.fields.items()}
    reply = named.get(folded(column))
    if isinstance(reply, BaseMessage):
        calls = reply.tool_calls if isinstance(reply, AIMessage) else ()
        return Sample(str(reply.text), tool_calls=tuple(Call(one["name"], as_json(one["args"])) for one in calls))
    if isinstance(reply, str) or is_blank(reply):
        return Sample("" if is_blank(reply) else str(reply))
    return Sample(as_json(reply), already_read=True)


def checked(question: Question, decision: Decision, reply: Sample) -> dict[str, Any]:
    """The decision's JSON, in which `confidence`, `fields` and `review` are about the reply. It blocks."""
    vote = decision if reply.tool_calls or reply.already_read else decision.last
    task, state = vote.task, question.state
    votes, verdict = read_votes(task, Output([reply])), replace(vote.decider, fuser=None).judge(task, vote.votes)
    answer, reason, found = votes.answers[0], None, {}
    if answer is None:
        reason = f"the reply gives no answer to check: {task.validation_error(reply) or votes.no_votes[0]}"
    elif is_barred(task, answer):
        reason = "the verifier did not pass the reply"
    elif verdict.leader is None:
        reason = f"there is nothing to compare the reply with: {verdict.objection}"
    else:
        found = standings(task, verdict, answer, question.request.question)
    learned = state.checking if state.spec.is_spec_of(task) else {}
    by_path = {
        path: {"confidence": chance_of(path, one, learned), "agrees": bool(one.agreement > 0.5)}
        for path, one in found.items()
    }
    own, whole = decision.as_json(), by_path.pop(WHOLE, {"confidence": 0.0, "agrees": None})
    result = own | whole | {"checked": answer and task.show_answer(answer), "answer_confidence": own["confidence"]}
    if "fields" in own:
        result |= {"fields": by_path, "review": _doubted(by_path, state.own_abstention.min_confidence or 0.5)}
    return result | {"status": "undecided" if reason else "answered", "reason": reason}


def _doubted(fields: Mapping[str, Mapping[str, Any]], least: float) -> list[str]:
    return [path for path, field in fields.items() if field["confidence"] < least]
