"""Turns a reply's bytes into text that is safe to show."""

import codecs
from collections.abc import Sequence


class ReplyText:
    """Holds back half a character, and an ending that may yet grow into a stop string."""

    def __init__(self, stop: Sequence[str], drop_first_space: bool, opening: str = "") -> None:
        self._stop, self._drop_space = stop, drop_first_space
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.shown = opening
        self.stopped = False

    def add(self, piece: bytes, last: bool = False) -> None:
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        text = self._held + self._decoder.decode(piece, last)
        if starts := [text.index(stop) for stop in self._stop if stop in text]:
            self.stopped, safe = True, min(starts)
        elif last:
            safe = len(text)
        else:
            open_ends = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self._stop))
            safe = next(open_ends, len(text))
        self.shown, self._held = self.shown + text[:safe], text[safe:]
