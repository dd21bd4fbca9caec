"""The English that models put around a list of topics."""

import re


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_KIND = r"(?:topics?|labels?|categor(?:y|ies)|options?|choices?|themes?|tags?)"
_FITS = r"(?:appl(?:y|ies)|fits?|match(?:es)?|(?:is|are) (?:relevant|applicable))"
_THESE = rf"(?:the|these|those|them)(?: (?:above|listed|given|provided|available|{_KIND}))*"

JSON_KEY = _pattern(rf"(?:\w+[ _])?(?:{_KIND}|answer)")
JSON_NAME_KEYS = ("topic", "name", "label", "category")
MARKER = _pattern(
    r"^[\s#>*_]*(?:(?:the|my|final|relevant|applicable|matching|selected|main|best|correct) )*"
    r"(?:answer|topics?|topic\(s\)|labels?|categor(?:y|ies))(?: that appl(?:y|ies))?(?: is| are)?[*_ ]*:[*_ ]*"
)
BULLET = _pattern(r"^\s*(?:[-*•+–]|\d{1,3}[.)]|\(?[a-z]\))\s+")
TICK = _pattern(r"^\s*(?:\[x\]|[✓✔✅])|[✓✔✅]\s*$")
UNTICKED = _pattern(r"\[ ?\]")
WRAPPED_ANSWER = _pattern(
    r"<(answer|topics|labels)>(?P<tagged>[^<]{1,2000})</\1>|\\boxed\{(?:\\text\{)?(?P<boxed>[^{}]{1,2000})\}"
)
SEPARATOR = _pattern(r"(\s*[,;|/、，]\s*(?:and\s+)?|\s+(?:and|&|\+|as well as)\s+)")
REMARK = _pattern(r"[*_]*:\s|\s[-–—]\s|\s\(|\s(?=(?:because|since)\b)")
SENTENCE_END = _pattern(r"(?<=[.!?])\s+")
CONTRAST = _pattern(r",?\s+(?:but|while|whereas|although)\s+(?:also\s+|rather\s+)?")

_NOT = r"(?:\b(?:not|no|neither|nor|never|cannot|unrelated|irrelevant|excluded|rejected)\b|n't\b)"
NEGATION = _pattern(_NOT)
HEDGE = _pattern(r"\b(?:could|might|may|perhaps|maybe|possibly|if|whether)\b")
EXCLUSION = _pattern(r"(?:[,;]|\band)\s*(?:not|no|neither|nor)\b|\b(?:rather than|instead of|except|excluding)\b")
DENIAL = _pattern(
    r"^\W*(?:no|false|0|0\.0+|0%|n/a|none|[✗✘❌])\s*(?:$|[-–—,.;:()*])|^\W*(?:not|unrelated|irrelevant)\b"
    r"|(?:\bnot|n't) (?:\w+ly )?(?:apply|applicable|relevant|related|mention\w*|discuss\w*|address\w*|fit|about)\b"
    r"|\bno mention\b"
)
LEADS_TO_TOPICS = _pattern(
    r"(?:\b(?:about|concerns|discusses|covers|addresses|under|(?:relate[sd]?|belongs?|pertains?|relevant) to"
    r"|(?:classif|categori[sz]|label|tag)\w* (?:\w+ ){0,2}?as|choose|pick|select|say"
    rf"|(?:{_KIND}|answer|fit)\b[^.:,]{{0,50}}? (?:is|are|would be|includes?))\b:?|:)"
    rf"\s+(?:both\s+)?(?:the\s+(?:{_KIND}\s+(?:of\s+)?)?)?"
)
FOLLOWS_TOPICS = _pattern(
    rf"\s+(?:(?:both |all |also )?{_FITS}|(?:is|are) the (?:best|only|most|closest|main)\b|{_KIND}\W*$).*"
)
NO_TOPIC = _pattern(
    rf"\W*(?:none(?: of {_THESE})?(?: {_FITS}.*)?|no (?:\w+ )?{_KIND}(?: {_FITS}.*)?"
    rf"|(?:\w+ ){{0,3}}(?:does not|doesn't) (?:fit|match|relate|belong|fall)(?: \w+)? any(?: of {_THESE}| {_KIND}))\W*"
)
