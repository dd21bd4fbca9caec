"""The tags around a model's reasoning, as regular expressions to be matched in any case."""

_NAMES = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad)"
_ASSISTANT = r"(?:<\|start\|>assistant)?"
# Harmony is gpt-oss's format. A server that drops its special tokens leaves "analysisWe...assistantfinal".
OPENING = (
    rf"<{_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|START_THINKING\|>|<\|channel>(?:thought)?"
    rf"|{_ASSISTANT}<\|channel\|>(?:analysis|commentary)|(?-i:\Aanalysis(?=[A-Z][a-z'’]*[ ,:]))"
)
CLOSING = (
    rf"</{_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|END_THINKING\|>|<channel\|>"
    rf"|{_ASSISTANT}<\|channel\|>final(?: ?(?:<\|constrain\|>)?\w{{1,12}})?<\|message\|>"
    r"|(?-i:assistantfinal(?: ?json(?=[{\[]))?)"
)
