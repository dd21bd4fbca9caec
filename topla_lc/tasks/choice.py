"""The task whose answer is one of a list of options."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from topla_lc.errors import UsageError
from topla_lc.limits import MAX_CHOICES
from topla_lc.tasks.base import Task

_LETTERS = (*ascii_uppercase, *(first + second for first in ascii_uppercase for second in ascii_uppercase))


class Choice(Task):
    """One of `choices`, shown to models as A, B, C... An answer is the option's exact text."""

    name = "choice"

    def __init__(self, choices: Sequence[str], *, letters_first: bool = True) -> None:
        if not 2 <= len(choices) <= MAX_CHOICES:
            raise UsageError(f"choices must hold 2 to {MAX_CHOICES} options, not {len(choices)}")
        if len(set(choices)) < len(choices) or not all(option.strip() for option in choices):
            raise UsageError("choices must not be blank or repeated")
        self.choices = tuple(choices)
        self.letters = _LETTERS[: len(choices)]
        self.letters_first = letters_first

    def instruction(self) -> str:
        return f'{self._listing()}\nThink step by step. End with a line of the form "Final answer: <letter>".'

    def letter_instruction(self) -> str:
        return f"{self._listing()}\nReply with the letter of the best option alone."

    def option_instruction(self) -> str:
        listing = "".join(f"- {option}\n" for option in self.choices)
        return f"Options:\n{listing}Reply with the best option alone, as it is written."

    def read(self, reply: str) -> str | None:
        return self.normalise(re.split(r"(?i)answer(?::| is)", reply)[-1].strip(" \n.*()"))

    def normalise(self, answer: str) -> str | None:
        by_letter, by_text = self.option_by_letter(answer), self.option_by_text(answer)
        return (by_letter or by_text) if self.letters_first else (by_text or by_letter)

    def option_by_letter(self, value: str) -> str | None:
        return dict(zip(self.letters, self.choices, strict=True)).get(value.strip().upper())

    def option_by_text(self, value: str) -> str | None:
        if value in self.choices:
            return value
        return next((option for option in self.choices if option.casefold() == value.strip().casefold()), None)

    def _listing(self) -> str:
        return "\n".join(f"{letter}. {option}" for letter, option in zip(self.letters, self.choices, strict=True))
