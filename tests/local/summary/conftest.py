import pytest

from tests.local.summary.tiny import gate_records, pool, save_base


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return save_base(tmp_path_factory.mktemp("led"))


@pytest.fixture(scope="session")
def fitted(base):
    settings = {"base_model": base, "epochs": 12, "learning_rate": 3e-3, "min_models": 3, "progress": False}
    return pool().fit(gate_records(700), method="summary", **settings)
