"""Before a fit, a vote that was asked for and not cast counts against the answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from tests.support import Scripted, decision, says
from topla_lc import ChatEnsemble, Labels, Member, Rating, TopicClassifier

pytestmark = pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
DOWN, GARBLED = RuntimeError("down"), "I would rather talk about the weather."
TOPICS = ["Parks", "Buses", "Housing"]


def vote(*replies, **settings):
    return decision(ChatEnsemble(models=list(map(says, replies)), **settings).invoke("Well?"))


class Caller(Scripted):
    def bind_tools(self, tools, **_):
        return self


def calling(name, **arguments):
    return Caller(reply=lambda _: AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": "1"}]))


def failing():
    return Caller(reply=says(DOWN).reply)


def pay(amount: int) -> str:
    """Pays this amount."""


@pytest.mark.parametrize("lost", [DOWN, GARBLED, ""])
@pytest.mark.parametrize(
    ("reply", "settings"),
    [("7", {"task": "number"}), ("red", {"task": "choice", "choices": ["red", "blue"]}), ("4", {"task": Rating(1, 5)})],
)
def test_one_reply_of_three_is_a_third_of_the_vote(reply, settings, lost):
    assert vote(lost, reply, lost, **settings)["confidence"] == pytest.approx(1 / 3)
    assert vote(lost, reply, lost, min_confidence=0.5, **settings)["status"] == "undecided"


@pytest.mark.parametrize("task", ["text", "short"])
def test_a_lone_text_is_not_certain(task):
    assert vote(DOWN, "Oslo", DOWN, DOWN, task=task)["confidence"] == pytest.approx(1 / 4)


def test_a_member_that_lost_samples_has_only_the_say_of_those_that_came():
    models = [Member(says("1", DOWN, DOWN, DOWN), k=4), Member(says("2"), k=4)]
    result = decision(ChatEnsemble(models=models, task="number").invoke("Well?"))
    assert (result["answer"], result["confidence"]) == ("2", pytest.approx(4 / 8))


@given(st.lists(st.sampled_from(["1", "2", "3", None]), min_size=1, max_size=6).filter(any))
def test_the_confidence_is_the_share_of_the_votes_asked_for(replies):
    row = {"outputs": {f"m{at}": {"samples": [one] if one else []} for at, one in enumerate(replies)}}
    (result,) = ChatEnsemble.from_records([row], task="number").predict([row], progress=False)
    assert result["confidence"] == pytest.approx(max(map(replies.count, "123")) / len(replies))


def test_members_that_were_not_needed_do_not_count():
    assert vote(*["7"] * 7, task="number", adaptive=True)["confidence"] == 1
    result = vote(DOWN, *["7"] * 6, task="number", adaptive=True)
    assert result["confidence"] == pytest.approx(result["calls"] / (result["calls"] + 1))


def test_a_payment_is_not_made_on_one_vote_of_three():
    llm = ChatEnsemble(models=[failing(), calling("pay", amount=9000), failing()], min_call_confidence=1)
    reply = llm.bind_tools([pay]).invoke("Pay the invoice.")
    assert reply.tool_calls == []
    assert (decision(reply)["status"], decision(reply)["confidence"]) == ("undecided", pytest.approx(1 / 3))


@pytest.mark.parametrize("by_field", [False, True])
def test_fields_from_one_vote_of_three_have_a_third(by_field):
    schema = {"title": "Order", "type": "object", "properties": {"amount": {"type": "integer"}}}
    llm = ChatEnsemble(models=[failing(), calling("Order", amount=9), failing()], min_confidence=0.5)
    result = llm.with_structured_output(schema, review=True, by_field=by_field).invoke("Nine lamps.")
    assert result["fields"]["amount"]["confidence"] == pytest.approx(1 / 3)
    assert result["review"] == ["amount"]


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        (["Parks, Buses", "Parks"], ["Parks"]),
        (["Parks", "Buses"], None),
        (["Parks", DOWN], None),
        (["Parks", DOWN, DOWN], None),
        (["Parks, Buses", "Parks", DOWN], ["Parks"]),
        (["Parks"], ["Parks"]),
    ],
)
def test_one_member_among_several_cannot_give_a_topic(replies, answer, k):
    assert vote(*replies, task="labels", choices=TOPICS, k=k)["answer"] == answer


def test_a_classifier_of_two_members_needs_both():
    classifier = TopicClassifier(models=[says("Parks, Buses"), says("Parks")], topics=TOPICS, multi_label=True)
    assert classifier.invoke("More trees.")["answer"] == ["Parks"]


def test_a_threshold_that_the_user_sets_is_kept():
    assert vote("Parks", "Buses", task=Labels(TOPICS, threshold=0.5))["answer"] == ["Buses", "Parks"]


def test_topics_frequencies_are_of_the_votes_asked_for():
    result = vote("Parks", "Parks", DOWN, DOWN, task="labels", choices=TOPICS)
    assert (result["frequencies"], result["confidence"]) == ({"Parks": 0.5}, 0.5)


def raising_on(bad, otherwise=True):
    def verifier(messages, answer):
        if answer == bad:
            raise ConnectionError("the database is away")
        return otherwise

    return verifier


@pytest.mark.parametrize("otherwise", [True, 0.9])
def test_a_verifier_that_fails_on_the_majority_leaves_the_question_undecided(otherwise):
    result = vote("4", "4", "5", task="number", verifier=raising_on("4", otherwise))
    assert (result["status"], result["answer"]) == ("undecided", None)
    assert "the database is away" in result["reason"]


def test_a_verifier_that_fails_on_the_minority_does_not_raise_the_confidence():
    result = vote("4", "4", "5", task="number", verifier=raising_on("5"))
    assert (result["answer"], result["confidence"]) == ("4", pytest.approx(2 / 3))


def test_a_veto_is_evidence():
    result = vote("4", "4", "5", task="number", verifier=lambda _, answer: answer == "5")
    assert (result["answer"], result["confidence"]) == ("5", 1)


@pytest.mark.parametrize("task", ["number", "text"])
def test_a_check_by_one_member_of_four_is_not_sure(task):
    llm = ChatEnsemble(models=[says("7"), says(DOWN), says(DOWN), says(DOWN)], task=task)
    assert llm.check("Well?", "7")["confidence"] == pytest.approx(1 / 4)


@pytest.mark.parametrize(("inner", "confidence"), [(["7", "7", DOWN], 1), (["7", DOWN, DOWN], 1 / 2)])
def test_a_nested_ensemble_does_not_hide_its_outage(inner, confidence):
    models = [ChatEnsemble(models=list(map(says, inner)), task="number"), says("7")]
    assert decision(ChatEnsemble(models=models, task="number").invoke("Well?"))["confidence"] == confidence
