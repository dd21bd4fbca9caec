"""Lets tests reach the model hub. pytest-socket refuses every other host but the local ones in pyproject.toml.

pytest-socket allows addresses, and those of the hub change from one look-up to the next. So each address is allowed at
the moment when a look-up for the hub returns it.
"""

import os
import re
import socket
import traceback
from urllib.parse import urlsplit
from urllib.request import getproxies

import pytest
from pytest_socket import socket_allow_hosts

# Not every name under huggingface.co: its router is a paid provider of inference.
_HUB = re.compile(r"(cdn-lfs[\w-]*\.)?huggingface\.co|([\w.-]+\.)?hf\.co")


def leads_to_hub(host):
    """Whether this is the hub, one of its download hosts, the user's mirror of it, or a proxy."""
    urls = [os.environ.get("HF_ENDPOINT", ""), *(url for scheme, url in getproxies().items() if scheme != "no")]
    configured = {urlsplit(url if "//" in url else f"//{url}").hostname for url in urls if url}
    return host in configured or bool(_HUB.fullmatch(host))


def is_downloading():
    """A mirror may redirect a download to a host of any name."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "huggingface_hub.file_download" in callers


class HubAccess:
    """Stands in for `socket.getaddrinfo`, and adds the hub's addresses to those that are `allowed`."""

    def __init__(self, allowed, look_up):
        self.allowed, self.look_up = list(allowed), look_up

    def __call__(self, host, *arguments, **options):
        found = self.look_up(host, *arguments, **options)
        name = host.decode() if isinstance(host, bytes) else host or ""
        if leads_to_hub(name.lower()) or is_downloading():
            self.allowed += [address for *_, (address, *_) in found if address not in self.allowed]
            socket_allow_hosts(self.allowed, allow_unix_socket=True)
        return found


def allow_the_hub(config):
    if (hosts := config.getoption("--allow-hosts")) and not config.getoption("--force-enable-socket"):
        patch = pytest.MonkeyPatch()
        patch.setattr(socket, "getaddrinfo", HubAccess(hosts.split(","), socket.getaddrinfo))
        config.add_cleanup(patch.undo)
