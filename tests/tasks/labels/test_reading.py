import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.reading import answer_in
from topla_lc import Labels, UsageError

BUS, RENT, PARKS, ROADS = "Bus Services", "Rents", "Parks", "Roads and Traffic"
TOWN = Labels([BUS, RENT, PARKS, ROADS, "Year 5 Teaching", "Year 6 Teaching", "Equality (LGBTQ rights)", "Libraries"])


def read(reply, task=TOWN, finish="stop"):
    answer = answer_in(task, reply, finish)
    return None if answer is None else set(task.decode(answer))


@pytest.mark.parametrize(
    "reply",
    [
        "rents, PARKS.",
        "Parks and Rents",
        "Parks, and Rents",
        "Parks; Rents",
        "Parks / Rents",
        "1. Parks\n2) Rents\n3. Parks",
        "* **Parks**\n* _Rents_",
        "['Parks', 'Rents']",
        '["Rents", "Parks"]',
        '["Rents, Parks"]',
        '{"topics": ["Parks", "Rents", "Weather"]}',
        'Sure:\n```json\n{"reason": "not Libraries", "labels": ["Parks", "Rents"]}\n```',
        '{"topics": [{"name": "Parks"}, {"name": "Rents"}], "excluded_topics": ["Libraries"]}',
        '{"Parks": true, "Rents": true, "Libraries": false}',
        "Parks, Weather, Rents",
        "Parks (the green), Rents (too high)",
        "Parks, Libraries (not mentioned), Rents",
        "- Parks: the writer misses the green\n- Rents - there are not enough cheap flats",
        "Parks: ja\nLibraries: nein\nRents - weil es nicht genug Wohnungen gibt",
        "Parks, Rents, **not** Libraries",
        "Parks: yes\nLibraries: no\nRents: yes\nBus Services - not mentioned",
        "Relevant:\n- Parks\n- Rents\n\nNot relevant:\n- Libraries",
        "Let me see.\n- Libraries: perhaps\n\n**Final answer:** Parks, Rents",
        "Topics:\n- Parks\n- Rents\n\nLibraries, if anything, come third.",
        "Topic: Parks\nTopic: Rents",
        "Parks, Rents\n\nThe writer also talks about Libraries.",
        "Parks, Rents. They are both named.",
        "The comment is about Parks and Rents.",
        "The topics that apply are Parks and Rents.",
        "The topics that apply are: Parks, Rents",
        "Parks and Rents both apply.",
        "It is about Parks and Rents, not Libraries or Bus Services.",
        "It is not about Libraries, but about Parks and Rents.",
        "Parks and Rents, but not Libraries",
        "Parks, Rents rather than Libraries",
        "Parks, Rents. Libraries does not apply.",
        "It could be about Libraries, but the best topics are Parks and Rents.",
        "- [x] Parks\n- [ ] Libraries\n- Rents ✅",
        "Libraries? No. <answer>Parks, Rents</answer>",
        "So $\\boxed{\\text{Parks, Rents}}$",
        "<think>Libraries?</think>Parks, Rents",
    ],
)
def test_two_topics_as_models_write_them(reply):
    assert read(reply) == {PARKS, RENT}


@pytest.mark.parametrize(
    ("reply", "topic"),
    [
        ("'bus servcies'", BUS),
        ("BusServices", BUS),
        ("Park", PARKS),
        ("Pakrs", PARKS),
        ("library", "Libraries"),
        ("Roads & Trafic", ROADS),
        ("roads and traffik, weather", ROADS),
        ("Year 5 Teachng", "Year 5 Teaching"),
        ("Equality", "Equality (LGBTQ rights)"),
        ('{"topic": "Parks"}', PARKS),
    ],
)
def test_a_slip_is_matched(reply, topic):
    assert read(reply) == {topic}


@pytest.mark.parametrize(
    "reply",
    [
        "Year 7 Teaching",
        "Year Teaching",
        "Parts",
        "Tents",
        "Water Parks",
        "Other",
        "Parks or Rents",
        "This is _not_ about Parks.",
        "Nicht zutreffend: Parks, Rents",
        "Libraries, Parks y Rents",
        "Not Parks",
        "This is not about Parks.",
        "Parks, Rents and Libraries do not apply.",
        "I walk my dog in parks every day",
        "We would all like more trees, parks and benches",
        "I'm sorry, I can't help with that.",
        "Parks, Rents, None of the above",
        '{"topics": ["Weather"]}',
        '{"topics": null}',
        '{"error": "overloaded"}',
        TOWN.instruction(),
        "[" * 5000,
    ],
    ids=lambda reply: reply[:30],
)
def test_no_vote(reply):
    assert read(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        "None",
        "none of the above.",
        "None of the abvoe",
        "**None of these topics apply.**",
        "No topics apply",
        "The text does not fit any of the listed topics.",
        "Topics: none",
        "It is about the weather. None of the above.",
        "[]",
        '{"topics": []}',
        '{"topic": "None of the above"}',
    ],
)
def test_none_of_the_above(reply):
    assert read(reply) == set()


@pytest.mark.parametrize(
    ("topics", "reply", "expected"),
    [
        (["Walking", "Waking"], "Walkng", {"Walking"}),
        (["Walking", "Waking"], "Wakling", None),
        (["Employment"], "Unemployment", None),
        (["Phase VIII"], "Phase VII", None),
        (["Plan A"], "Plan B", None),
        (["C", "C#"], "C++", None),
        (["C", "C++", "C#"], "c++, C#", {"C++", "C#"}),
        (["Transport", "Public Transport"], "Public Transport", {"Public Transport"}),
        (["Transport", "Public Transport"], "Publc Transport", {"Public Transport"}),
        (["Transport", "Public Transport"], "Transport, Public Transport", {"Transport", "Public Transport"}),
        (["Arts, Music", "Arts", "Sport"], "Sport, Arts, Music", {"Sport", "Arts, Music"}),
        (["Arts, Music", "Arts", "Sport"], "Arts, Musc, Sport", {"Sport", "Arts, Music"}),
        (["Arts, Music", "Arts", "Music"], '["Arts", "Music"]', {"Arts", "Music"}),
        (["Not for profit", "Tax: local"], "Tax: local, not for profit", {"Not for profit", "Tax: local"}),
        (["None", "Other"], "None", {"None"}),
        (["None", "Other"], "other", {"Other"}),
        (["None", "Other"], "None of the above", set()),
        (["None of the above", "Tax"], "None of the above", {"None of the above"}),
        (["None of the above", "Tax"], "No topic applies", set()),
        (["Café", "住宅", "公園"], "cafe, 住宅、公園", {"Café", "住宅", "公園"}),
        (["1", "2", "3"], "[1, 3]", {"1", "3"}),
        ({"Tax": "not Fees, but rates", "Fees": None}, "- Tax: not Fees, but rates", {"Tax"}),
    ],
)
def test_topics_that_are_hard_to_tell_apart(topics, reply, expected):
    assert read(reply, Labels(topics)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Parks, Rents", None),
        ("- Parks\n- Rents\n", None),
        ("- Parks\n\n- Ren", None),
        ('{"topics": ["Parks", "Ren', None),
        ("Parks\n\nOn second thoughts it is not.\nAnswer: Ren", None),
        ('{"topics": ["Parks"]}\nThe reason is', {PARKS}),
        ("Parks, Rents\n\nThe writer says that the", {PARKS, RENT}),
    ],
)
def test_a_cut_off_list_counts_only_if_it_had_ended(reply, expected):
    assert read(reply, finish="length") == expected


def test_one_topic_is_whole_at_the_end_of_its_line():
    task = Labels([PARKS, RENT], aggregation="mode")
    assert [read(reply, task, finish="length") for reply in ("Parks\nIt", "Parks")] == [{PARKS}, None]


def test_gold_is_split_but_never_guessed():
    task = Labels(["Arts, Music", "Sport", "Tax"])
    assert task.gold(["tax; Arts, Music", "SPORT"]) == '["Arts, Music", "Sport", "Tax"]'
    assert task.gold(["Tax|Sport|"]) == task.gold(["Sport\nTax"]) == '["Sport", "Tax"]'
    assert task.gold([]) == task.gold(["none"]) == "[]"
    with pytest.raises(UsageError, match="'Tax, Sprot' is not one of the topics"):
        task.gold(["Tax, Sprot"])


names = st.text(st.characters(exclude_categories=["Cs", "Cc", "Co", "Cn", "Z"]), min_size=1, max_size=8)


@given(st.lists(names, min_size=1, max_size=5), st.data())
def test_any_set_survives_json(topics, data):
    try:
        task = Labels(topics)
    except UsageError as error:
        assert "twice" in str(error)
        return
    chosen = data.draw(st.lists(st.sampled_from(task.choices), unique=True))
    assert task.read(json.dumps({"topics": chosen})) == task.normalise(task.encode(chosen)) == task.encode(chosen)


@given(st.lists(st.sampled_from([*TOWN.choices, *'[]{}():,"\n- ', "not ", " and ", "Topics:", "none", "about "])))
def test_any_reply_gives_only_topics(pieces):
    for finish in ("stop", "length"):
        assert (read("".join(pieces), finish=finish) or set()) <= set(TOWN.choices)
