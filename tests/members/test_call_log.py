import threading

from tests.members.drawing import draw, prepared
from tests.servers import PATIENCE
from topla_lc.members.api.library import load_litellm


def test_a_users_litellm_callback_hears_of_members_calls(server, monkeypatch):
    litellm, heard = load_litellm(), threading.Event()

    class Listener(litellm.integrations.custom_logger.CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            heard.set()

    monkeypatch.setattr(litellm, "_async_success_callback", [Listener()])
    draw(prepared(server.member()))
    assert heard.wait(PATIENCE)
