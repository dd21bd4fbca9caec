"""The temperature that a member has when the user gives none."""

import re
from collections.abc import Mapping
from typing import Any

# Google advises against a lower temperature from Gemini 3 on, as the model may then loop.
_BEST_LEFT_ALONE = re.compile(r"gemini-(?:[3-9]|[1-9]\d|(?:flash|flash-lite|pro)-latest)", re.IGNORECASE)
_GIVEN = "temperature_given"


class DefaultTemperature(float):
    """It is hashed and saved as the plain number, so kept samples stay valid whether or not it is sent."""


FOR_VOTERS = DefaultTemperature(0.7)
FOR_HELPERS = DefaultTemperature(0.0)


def temperature_to_send(model: str, temperature: float | None) -> float | None:
    if not isinstance(temperature, DefaultTemperature):
        return temperature
    return None if _BEST_LEFT_ALONE.search(model) else float(temperature)


def saved_mark(model: Any, temperature: float | None) -> dict[str, bool]:
    """What a file needs beside the number, where the user's own value would be taken for a default and not be sent."""
    is_like_default = temperature in (FOR_VOTERS, FOR_HELPERS) and not isinstance(temperature, DefaultTemperature)
    return {_GIVEN: True} if is_like_default and isinstance(model, str) and _BEST_LEFT_ALONE.search(model) else {}


def as_saved(described: Mapping[str, Any], is_helper: bool) -> dict[str, Any]:
    """A saved member's settings, in which a temperature that was the default is the default again."""
    settings, default = dict(described), FOR_HELPERS if is_helper else FOR_VOTERS
    if not settings.pop(_GIVEN, False) and type(saved := settings.get("temperature")) is float and saved == default:
        settings["temperature"] = default
    return settings
