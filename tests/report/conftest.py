import pytest

from tests.report.pages import Pages


@pytest.fixture
def page(tmp_path):
    return Pages(tmp_path / "report.html")
