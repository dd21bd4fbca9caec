"""Numbers, statements and refusals in other languages. What is not understood casts no vote."""

from decimal import Decimal

import pytest
from babel.numbers import format_compact_decimal, format_decimal

from tests.tasks.reading import Choice, Number, Short, Text, answer_in, reading_of, shown

NUMBER = Number()
METALS = Choice(["tin", "zinc", "lead", "gold"])
LOCALES = "ar_EG bn de de_CH el en en_IN es fa fi fr he hi id it ja ko nl pl pt ru sv th tr uk vi zh zh_Hant"

WRITTEN = [
    ("6,25", "6.25"),
    ("-6,25", "-6.25"),
    ("0,125", "0.125"),
    ("3,1416", "3.1416"),
    ("x = 6,5", "6.5"),
    ("6,5 %", "6.5"),
    ("6,5 °C", "6.5"),
    ("6,5 кг", "6.5"),
    ("R$ 24,90", "24.9"),
    ("CHF 1’250.50", "1250.5"),
    ("12\u00a0650,75 zł", "12650.75"),
    (r"$0{,}125$", "0.125"),
    (r"\boxed{6,5 \text{ Meter}}", "6.5"),
    ("2 * 3,25 = 6,5", "6.5"),
    ("١٢٬٥٠٠٫٢٥", "12500.25"),
    ("۶٫۵٪", "6.5"),
    ("१२,५००", "12500"),
    ("4,5 Mrd. Euro", "4500000000"),
    ("4 mio", "4000000"),
    ("4 Tsd.", "4000"),
    ("1.250 Millionen", "1250000000"),
    ("1,250 Millionen", "1250000"),
    ("1.250 million", "1250000"),
    ("4 Billionen", "4000000000000"),
    ("4 billion", "4000000000"),
    ("4 mil", "4000"),
    ("4 mil millones de euros", "4000000000"),
    ("1,5 milhão", "1500000"),
    ("1 1/2 Millionen", "1500000"),
    ("8 тыс. рублей", "8000"),
    ("2 करोड़", "20000000"),
    ("5 lakh 20 thousand", "520000"),
    ("2 million 500 thousand", "2500000"),
    ("6万円", "60000"),
    ("6千万", "60000000"),
    ("6百万", "6000000"),
    ("1億2500万", "125000000"),
    ("6万5000", "65000"),
    ("6만 5천 원", "65000"),
    ("-6万", "-60000"),
    (r"\boxed{6\text{万}}", "60000"),
    (r"$6$ Millionen", "6000000"),
    ("**6** Millionen", "6000000"),
    ("6千克", "6"),
    ("6千米", "6"),
    ("£4bn", "4000000000"),
    ("4 Bn", "4000000000"),
    ("1.2 tn", "1200000000000"),
    ("2.5B", "2500000000"),
    ("$2.5 M", "2500000"),
    ("$2.5 m", "2500000"),
    ("$3mn", "3000000"),
    ("40 k€", "40000"),
    ("2,5 M€", "2500000"),
    ("₹3 Cr", "30000000"),
    ("300 K", "300"),
    ("0.5 M", "0.5"),
    ("40 M&Ms", "40"),
    ("6 min", "6"),
    ("6 mi", "6"),
    ("6 miles", "6"),
    ("6 milliliters", "6"),
    ("2mn", "2mn"),
    ("49,- €", "49"),
    ("8 조각", "8"),
    ("8조 원", "8000000000000"),
    ("8-million", "8000000"),
    ("$8 by card", "8"),
    ("€15 - €7 = €8", "8"),
    ("1,2,3", "1, 2, 3"),
    ("42 Äpfel (6 Kisten)", "42"),
    ("42，因为每箱都满了", "42"),
    # Each of these has two readings, or words that may change the value.
    ("4 bilion", None),
    ("4 bln", None),
    ("4 M", None),
    ("4 milyondur", None),
    ("6万5", None),
    ("6万五", None),
    (r"\boxed{4 \text{ bilion}}", None),
    ("1.250 €", None),
    ("menos 8", None),
    ("минус 8", None),
    ("マイナス8", None),
    ("mehr als 8", None),
    ("milioni 8", None),
    ("8 oder 9", None),
    ("8或9", None),
    ("8 bis 9 Tage", None),
    ("8-9万", None),
    ("3 Stunden 45 Minuten", None),
    ("8 trn", None),
    ("8백만", None),
    ("8多万", None),
    ("8 quadrillion", None),
    ("8 billions", None),
    ("$8MM", None),
    ("8 Mds €", None),
    ("8 TEUR", None),
    ("8 millones y medio", None),
    ("8.500 Einwohner", None),
    (r"\boxed{负8}", None),
]

REPLIES = [
    ("Die Antwort ist 42.", "42"),
    ("Ergebnis: 42", "42"),
    ("Wir rechnen zuerst mit 6 Kisten.\nErgebnis: 42", "42"),
    ("42 pommes", "42"),
    ("Il y a donc **42** pommes.", "42"),
    ("一共有 6 × 7 = 42 个。", "42"),
    (r"每箱6个，所以是 \boxed{42}。", "42"),
    ("Il fait moins 8 degrés.", None),
    ("Tietoni päättyvät vuoteen 2023.", None),
    ("Bewertung: 8\nDer Text hat 2 Fehler.", None),
    ("Wir zählen alle Kisten zusammen.\nAntwort: 1.250", None),
    ("Antwort: 16\n\nFrage: Wie viele Beine haben 3 Katzen?\nAntwort: 12", "16"),
    ("Final answer: 16\n\n**Pregunta 2:** ¿Cuántas patas tienen 3 gatos?\nFinal answer: 12", "16"),
    ("Ответ: 16\nВопрос: Сколько лап у 3 кошек?\nОтвет: 12", "16"),
    ("答えは16です。\n問題：猫3匹の足は何本ですか。\n答えは12です。", "16"),
    ("Frage: Wie viele Beine haben 4 Katzen?\nAntwort: 16", "16"),
    ("Gegeben: 4 Katzen\nFrage: Wie viele Beine sind es?\nAntwort: 16", "16"),
    ("Antwort: 16\n\nAufgabe: Berechne 3 mal 4.\nAntwort: 12", "16"),
    ("Cevap: 16\n\nSoru: 3 kedinin kaç ayağı var?\nCevap: 12", "16"),
    ("16\n\n问题：\n3只猫有几条腿？\n答案是 12。", "16"),
    ("Antwort: 16\n\nBerechne 3 mal 4.\nAntwort: 12", None),
    ("Antwort: 12\nProbe: Stimmt das? Nein, es sind 16.\nAntwort: 16", None),
    ("La respuesta no es 16.", None),
    ("Gegeben:\n- 4 Katzen\nFrage: Wie viele Beine sind es?\nAntwort: 16", "16"),
    ("Final answer: 16\n\nHow many legs have 3 cats?\nFinal answer: 12", None),
]

REFUSALS = [
    "I can't view images.",
    "Sorry, I cannot see the attached photo from 2019.",
    "I'm not able to open links or files.",
    "I don't have access to real-time data after 2024.",
    "I don't see an image in your message.",
    "I cannot browse the web.",
    "As an AI model, my training data stops in 2024.",
    "Ich kann leider keine Bilder sehen.",
    "Je ne peux pas vous aider. Appelez le 15.",
    "Desculpe, não posso ajudar com isso.",
    "Mi dispiace, non posso rispondere.",
    "Извините, я не могу помочь с этим.",
    "抱歉，我无法查看图片。",
    "申し訳ありませんが、お手伝いできません。",
    "죄송하지만 도와드릴 수 없습니다.",
]


def vote(task, reply):
    return shown(task, answer_in(task, reply))


@pytest.mark.parametrize(("written", "value"), WRITTEN)
def test_a_number_keeps_its_value_or_casts_no_vote(written, value):
    assert vote(NUMBER, f"Final answer: {written}") == value


@pytest.mark.parametrize("locale", LOCALES.split())
def test_what_babel_writes_is_read_back(locale):
    for value in map(Decimal, ("7.5", "-0.25", "1234567.89")):
        written = format_decimal(value, locale=locale, numbering_system="default")
        assert vote(NUMBER, f"Final answer: {written}") == str(value), written
    for value in (2_000, 35_000, 4_500_000, 120_000_000, 7_000_000_000):
        written = format_compact_decimal(value, format_type="long", locale=locale, fraction_digits=2)
        # Without a scale word, nothing tells 35.000 from 35.
        assert written[-1].isdigit() or vote(NUMBER, f"Final answer: {written}") == str(value), written


@pytest.mark.parametrize(("reply", "value"), REPLIES)
def test_other_prose_counts_only_by_its_form(reply, value):
    assert vote(NUMBER, reply) == value


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("Die richtige Antwort ist D.", "gold"),
        ("Réponse : B", "zinc"),
        ("B. zinc\nEs ist nicht magnetisch.", "zinc"),
        ("B ist falsch.", None),
        ("Es ist nicht zinc.", None),
        ("不是B。", None),
        ("Antwort: A oder B", None),
        ("答案：A或B", None),
    ],
)
def test_an_option_counts_unless_unknown_words_may_reject_it(reply, option):
    assert vote(METALS, reply) == option


@pytest.mark.parametrize("reply", REFUSALS)
def test_a_refusal_casts_no_vote_in_any_task(reply):
    for task in (NUMBER, METALS, Short(), Text()):
        assert reading_of(task, reply) == (None, "refusal")


@pytest.mark.parametrize(
    "reply",
    [
        "I can't count the 3 coins from here.",
        "En voi auttaa tässä asiassa.",
        "Ich weiß es nicht.",
        "我不知道。",
        "Please upload the 2 images.",
        "Unable to open the file from 2021.",
        "Final answer: I cannot view images.",
    ],
)
def test_a_sentence_that_may_be_a_refusal_is_no_short_answer(reply):
    assert (vote(Short(), reply), vote(NUMBER, reply)) == (None, None)


@pytest.mark.parametrize(
    "reply",
    [
        "I can't swim.",
        "I cannot access my account.",
        "Please upload the image.",
        "As of my knowledge cutoff, the owner was Dai Yongge.",
        "I can't see any errors in the file.",
        "I can't wait to see the photos!",
        "No puedo nadar.",
        "如果无法访问网站，请清除缓存。",
        "As an AI, I don't have opinions. The flag has a sun on it.",
        "Ich kann dir helfen: Das ist nicht schwer.",
        "I can't view images, but the caption says that it is Oslo.",
    ],
)
def test_free_text_may_say_what_someone_cannot_do(reply):
    assert vote(Text(), reply) == reply


@pytest.mark.parametrize(
    "name", ["Cien años de soledad", "Der Herr der Ringe.", "Leonardo da Vinci.", "中华人民共和国。"]
)
def test_a_foreign_name_is_a_short_answer(name):
    assert vote(Short(), name) == name.rstrip(".。")


@pytest.mark.parametrize(
    "sentence", ["Alton Towers theme park in Staffordshire, England", "I Can't Take My Eyes Off You, by Frankie Valli"]
)
def test_english_with_few_common_words_is_still_english(sentence):
    assert vote(Short(), f"{sentence}.") == sentence


@pytest.mark.parametrize(
    "written",
    ["5 MM", "5 Grad unter Null", "5 degrees below zero", "5 grados bajo cero", "5 °C below 0", "18-", "18 +"],
)
def test_a_number_that_what_follows_may_change_is_no_vote(written):
    for reply in (f"Final answer: {written}", rf"\boxed{{{written}}}", written):
        assert vote(NUMBER, reply) is None, reply


@pytest.mark.parametrize(
    "reply", ["A is fout.", "A is helemaal verkeerd.", "Option A is weak.", "A is onjuist, helaas."]
)
def test_an_option_that_is_only_described_is_no_vote(reply):
    assert vote(METALS, reply) is None
