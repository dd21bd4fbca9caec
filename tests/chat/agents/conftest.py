import pytest

from tests.members.conftest import server  # noqa: F401
from topla_lc import Member


@pytest.fixture(scope="package")
def local_member(tmp_path_factory):
    """A model with random weights that runs in this process."""
    from tests.local.core import tiny  # It imports torch, which the other tests here do without.

    folder = tiny.save_model(tmp_path_factory.mktemp("tiny"), "gpt2", tiny.byte_level(300))
    return Member(f"hf:{folder}", name="local", max_tokens=4, temperature=0)
