"""The suite's own guard. Every address here is on loopback; a narrower allow-list makes some stand for outside ones."""

import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path

import pytest
from pytest_socket import SocketConnectBlockedError, socket_allow_hosts

from tests.network import HubAccess, leads_to_hub

pytestmark = [
    pytest.mark.filterwarnings("ignore:A test tried to use socket"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses"),
]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "hf_endpoint"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def changing_addresses(monkeypatch):
    """Only 127.0.0.1 is allowed, and the hub has another loopback address at every look-up."""
    numbers = count(2)

    def look_up(host, port, *_, **__):
        number = next(numbers) if host == "huggingface.co" else {"mirror.test": 101, "store.test": 102}[host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (f"127.0.0.{number}", port))]

    socket_allow_hosts(["127.0.0.1"])
    monkeypatch.setattr(socket, "getaddrinfo", HubAccess(["127.0.0.1"], look_up))


@contextmanager
def serving(address, handler):
    with HTTPServer((address, 0), handler, bind_and_activate=False) as server:
        server.socket.bind(server.server_address)  # `server_bind` would look up the address's name.
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()


def test_the_guard_is_on_and_allows_only_this_machine(pytestconfig, tmp_path, monkeypatch):
    assert socket.socket.connect.__module__ == "pytest_socket"
    assert isinstance(socket.getaddrinfo, HubAccess)
    assert pytestconfig.getoption("--allow-hosts") == "127.0.0.0/8,::1,localhost"
    monkeypatch.chdir(tmp_path)  # A Unix socket's path must be short.
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "socket")):
        with socket.create_server(address, family=family) as server, socket.socket(family) as client:
            client.connect(server.getsockname())
            assert client.getpeername() == server.getsockname()


def test_the_hub_is_allowed_at_each_new_address_and_no_other_host_is(changing_addresses):
    for address in ("127.0.0.2", "127.0.0.3"):
        with (
            socket.create_server((address, 0)) as server,
            socket.create_connection(("huggingface.co", server.getsockname()[1])) as client,
        ):
            assert client.getpeername()[0] == address
    with socket.create_server(("127.0.0.102", 0)) as server, pytest.raises(SocketConnectBlockedError):
        socket.create_connection(("store.test", server.getsockname()[1]))


def test_the_names_that_lead_to_the_hub(monkeypatch):
    hub = ["huggingface.co", "cdn-lfs-us-1.huggingface.co", "cas-bridge.xethub.hf.co", "mirror.test", "proxy.test"]
    others = ["router.huggingface.co", "huggingface.co.test", "nothf.co", "direct.test", ""]
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.test:8443/hub")
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "direct.test")
    assert list(filter(leads_to_hub, hub + others)) == hub


def test_a_download_may_be_redirected_to_any_host(changing_addresses, tmp_path):
    from huggingface_hub import close_session, hf_hub_download

    class Store(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(b"weights")

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(302)
            headers = {"X-Repo-Commit": "0" * 40, "X-Linked-Etag": "a", "X-Linked-Size": 7}
            for name, value in (headers | {"Location": f"http://store.test:{store}/a"}).items():
                self.send_header(name, value)
            self.end_headers()

    close_session()  # The next one is made without the user's proxy.
    try:
        with serving("127.0.0.101", Mirror) as mirror, serving("127.0.0.102", Store) as store:
            path = hf_hub_download("a/b", "c", endpoint=f"http://mirror.test:{mirror}", cache_dir=tmp_path, token=False)
    finally:
        close_session()
    assert Path(path).read_bytes() == b"weights"
