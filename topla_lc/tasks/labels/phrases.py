"""Patterns for the English phrases that models put around a list of topics."""

from topla_lc.tasks.prose import languages
from topla_lc.tasks.prose.sentences import caseless

_KIND = r"(?:topics?|labels?|categor(?:y|ies)|options?|choices?|themes?|tags?)"
_FITS = r"(?:appl(?:y|ies)|fits?|match(?:es)?|(?:is|are) (?:relevant|applicable))"
_THESE = rf"(?:the|these|those|them)(?: (?:above|listed|given|provided|available|{_KIND}))*"

JSON_KEY = caseless(rf"(?:\w+[ _])?(?:{_KIND}|answer)")
JSON_NAME_KEYS = ("topic", "name", "label", "category")
MARKER = caseless(
    r"^[\s#>*_]*(?:(?:the|my|final|relevant|applicable|matching|selected|main|best|correct) )*"
    r"(?:answer|topics?|topic\(s\)|labels?|categor(?:y|ies))(?: that appl(?:y|ies))?(?: is| are)?[*_ ]*:[*_ ]*"
)
BULLET = caseless(r"^\s*(?:[-*•+–]|\d{1,3}[.)]|\(?[a-z]\))\s+")
TICK = caseless(r"^\s*(?:\[x\]|[✓✔✅])|[✓✔✅]\s*$")
EMPHASIS = caseless(r"(?<![\w*])([*_]{1,3})([^\W_]{1,12})\1(?![\w*])")
UNTICKED = caseless(r"\[ ?\]")
WRAPPED_ANSWER = caseless(
    r"<(answer|topics|labels)>(?P<tagged>[^<]{1,2000})</\1>|\\boxed\{(?:\\text\{)?(?P<boxed>[^{}]{1,2000})\}"
)
SEPARATOR = caseless(r"(\s*[,;|/、，]\s*(?:and\s+)?|\s+(?:and|&|\+|as well as)\s+)")
REMARK = caseless(r"[*_]*:\s|\s[-–—]\s|\s\(|\s(?=(?:because|since)\b)")
SENTENCE_END = caseless(r"(?<=[.!?])\s+")
CONTRAST = caseless(r",?\s+(?:but|while|whereas|although)\s+(?:also\s+|rather\s+)?")

_NOT = r"(?:\b(?:not|no|neither|nor|never|cannot|unrelated|irrelevant|excluded|rejected)\b|n't\b)"
NEGATION = caseless(f"{_NOT}|{languages.NEGATION}")
HEDGE = caseless(r"\b(?:could|might|may|perhaps|maybe|possibly|if|whether)\b")
EXCLUSION = caseless(r"(?:[,;]|\band)\s*(?:not|no|neither|nor)\b|\b(?:rather than|instead of|except|excluding)\b")
DENIAL = caseless(
    r"^\W*(?:no|false|0|0\.0+|0%|n/a|none|[✗✘❌])\s*(?:$|[-–—,.;:()*])|^\W*(?:not|unrelated|irrelevant)\b"
    r"|(?:\bnot|n't) (?:\w+ly )?(?:apply|applicable|relevant|related|mention\w*|discuss\w*|address\w*|fit|about)\b"
    rf"|\bno mention\b|^\W*(?!no )(?:{languages.NEGATION})(?: \w+|\w{{1,3}})?\W*$"
)
LEADS_TO_TOPICS = caseless(
    r"(?:\b(?:about|concerns|discusses|covers|addresses|under|(?:relate[sd]?|belongs?|pertains?|relevant) to"
    r"|(?:classif|categori[sz]|label|tag)\w* (?:\w+ ){0,2}?as|choose|pick|select|say"
    rf"|(?:{_KIND}|answer|fit)\b[^.:,]{{0,50}}? (?:is|are|would be|includes?))\b:?|:)"
    rf"\s+(?:both\s+)?(?:the\s+(?:{_KIND}\s+(?:of\s+)?)?)?"
)
FOLLOWS_TOPICS = caseless(
    rf"\s+(?:(?:both |all |also )?{_FITS}|(?:is|are) the (?:best|only|most|closest|main)\b|{_KIND}\W*$).*"
)
NO_TOPIC = caseless(
    rf"\W*(?:none(?: of {_THESE})?(?: {_FITS}.*)?|no (?:\w+ )?{_KIND}(?: {_FITS}.*)?"
    rf"|(?:\w+ ){{0,3}}(?:does not|doesn't) (?:fit|match|relate|belong|fall)(?: \w+)? any(?: of {_THESE}| {_KIND}))\W*"
)
