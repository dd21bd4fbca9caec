from tests.providers.conftest import server  # noqa: F401
