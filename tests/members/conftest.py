import socket
from collections.abc import Iterator

import pytest

from tests.servers import ScriptedServer
from topla_lc.members import gate


@pytest.fixture
def server(monkeypatch: pytest.MonkeyPatch) -> Iterator[ScriptedServer]:
    """A server whose replies all differ. Any other connection is stopped before it is made, and fails the test."""
    strays = []
    connect, look_up = socket.socket.connect, socket.getaddrinfo
    with ScriptedServer(lambda call: f"reply {call.number}.{call.choice}") as server:

        def check(host: object, port: object) -> None:
            if f"http://{host}:{port}" != server.url:
                strays.append((host, port))
                raise OSError("not the test's server")

        def checked_connect(self: socket.socket, address: tuple) -> None:
            check(*address[:2])
            connect(self, address)

        def checked_look_up(host: str, port: int, *args: object, **kwargs: object) -> list:
            check(host, port)
            return look_up(host, port, *args, **kwargs)

        monkeypatch.setattr(socket.socket, "connect", checked_connect)
        monkeypatch.setattr(socket, "getaddrinfo", checked_look_up)
        yield server
    assert not strays
    assert not server.other_paths


@pytest.fixture
def no_backoff(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(gate, "_FIRST_BACKOFF", 0)
