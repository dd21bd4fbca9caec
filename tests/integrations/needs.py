"""What the integrations' tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INTEGRATIONS = ROOT / "integrations"


def missing(what):
    """Skip the test, or fail it if TOPLA_REQUIRE_INTEGRATIONS=1."""
    (pytest.fail if os.environ.get("TOPLA_REQUIRE_INTEGRATIONS") == "1" else pytest.skip)(what)
