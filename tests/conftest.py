import gc
import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LANGSMITH_TRACING"] = "false"
for variable in [name for name in os.environ if name.endswith("_API_KEY")]:
    del os.environ[variable]

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.network import allow_the_hub  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    allow_the_hub(config)


def pytest_collection_modifyitems(items):
    """The install test takes minutes. If it came last, the other workers would sit idle until it ended."""
    items.sort(key=lambda item: item.get_closest_marker("install") is None)


@pytest.fixture
def no_garbage():
    """For a test that counts warnings: an earlier test's open socket warns whenever it is collected."""
    gc.collect()


@pytest.fixture
def topla(capsys):
    from tests.support import Topla

    return Topla(capsys)
