import gc
import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LANGSMITH_TRACING"] = "false"
for variable in [name for name in os.environ if name.endswith("_API_KEY")]:
    del os.environ[variable]

# By default, collecting among the millions of objects of torch, LiteLLM and pytest takes a tenth of the suite's time.
gc.set_threshold(50_000)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.network import allow_the_hub  # noqa: E402
from tests.quick import is_slow_to_import, quick_ones  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the quick tests, as tests/quick.py defines them")


def pytest_configure(config):
    allow_the_hub(config)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--quick") and is_slow_to_import(collection_path)) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        quick = list(quick_ones(items))
        config.hook.pytest_deselected(items=list(set(items) - set(quick)))
        items[:] = quick
    # The longest tests go first. If one came last, the other workers would sit idle until it ended.
    items.sort(key=lambda item: not (item.get_closest_marker("install") or item.path.name == "test_cookbook.py"))


def pytest_collection_finish():
    gc.freeze()  # What is imported by now stays to the end, so no collection needs to look at it.


@pytest.fixture
def no_garbage():
    """For a test that counts warnings: an earlier test's open socket warns whenever it is collected."""
    gc.collect()


@pytest.fixture
def topla(capsys):
    from tests.support import Topla

    return Topla(capsys)
