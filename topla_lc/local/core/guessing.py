"""Guesses the next tokens from the text itself: replies often repeat a phrase of the question, or their own."""

_LONGEST_MATCH = 12
_LONGEST_GUESS = 7


def copy_ahead(tokens: list[int], least_chance: float) -> list[int]:
    """Find the longest earlier match of the text's ending, and return the tokens after it that are likely enough."""
    matches = [(_match_length(tokens, end), end) for end in range(1, len(tokens)) if tokens[end - 1] == tokens[-1]]
    if not matches:
        return []
    matched, start = max(matches)
    guess: list[int] = []
    chance = 1.0
    for token in tokens[start : start + _LONGEST_GUESS]:
        # Fitted on replies to maths questions: a match of one token continues 40% of the time, one of six 80%.
        chance *= (matched + len(guess)) / (matched + len(guess) + 1.5)
        if chance < least_chance:
            break
        guess.append(token)
    return guess


def _match_length(tokens: list[int], end: int) -> int:
    """How many tokens before `end` equal the text's last ones."""
    most = min(end, _LONGEST_MATCH)
    return next((back for back in range(most) if tokens[end - 1 - back] != tokens[-1 - back]), most)
