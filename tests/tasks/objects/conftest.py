from tests.members.conftest import server  # noqa: F401
