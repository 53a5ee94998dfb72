"""Starting ``staysail web``, and ``staysail demo --web``."""

import json
import os
import signal
import socket
import sys
import urllib.request

import psutil
import pytest

from staysail import ConfigError
from staysail._cli import main
from staysail._web import access
from support.command import Command
from support.waiting import eventually
from support.web import TOKEN


@pytest.fixture
def refusal(capfd, monkeypatch):
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit, match="2"):
            main(list(map(str, arguments)))
        return capfd.readouterr().err

    return run


def test_what_is_unsafe_or_wrong_is_refused_with_its_cause(refusal, tmp_path):
    assert "needs a token" in refusal("web", "--allow-actions")
    assert "give HOST:PORT" in refusal("web", "--listen", "localhost")
    assert "cannot read the token" in refusal("web", "--token-file", tmp_path / "none")
    (tmp_path / "token").write_text("hunter2")
    said = refusal("web", "--token-file", tmp_path / "token")
    assert ("16 to 512" in said, "hunter2" in said) == (True, False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal("web", "--listen", taken.getsockname()[1])


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1", "console.example"])
def test_listening_beyond_loopback_needs_a_token_for_everything(address):
    with pytest.raises(ConfigError, match="needs a token"):
        access.Access().check(["127.0.0.1", "::1", address])
    with pytest.raises(ConfigError, match="loopback only"):
        access.Access(token=TOKEN, anonymous_read=True).check([address])
    access.Access(token=TOKEN).check([address])


def test_a_session_ends_with_its_time_or_its_token(monkeypatch):
    door = access.Access(token=TOKEN)
    assert door.is_session(door.new_session())
    assert not access.Access(token=TOKEN + "2").is_session(door.new_session())
    assert not access.Access().is_session(access.Access().new_session())
    monkeypatch.setattr(access, "SESSION_SECONDS", -1)
    assert not door.is_session(door.new_session())


@pytest.mark.parametrize("arguments", [["web"], ["demo", "--web"]])
def test_a_missing_extra_is_named(refusal, monkeypatch, arguments):
    monkeypatch.setitem(sys.modules, "starlette", None)
    assert "needs the extra `web`, and starlette is not installed" in refusal(*arguments)


def test_the_demo_shows_trouble_and_ctrl_c_clears_it_away():
    with Command("demo", "--web", "--json") as demo:
        try:
            told = json.loads(demo.await_text("}").so_far)
            children = psutil.Process(demo.process.pid).children()

            def findings():
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with opener.open(told["url"] + "api/v1/findings") as answer:
                    return {each["code"] for each in json.load(answer)["items"]}

            eventually(lambda: findings() == {"backed-up", "full-disk"})
        finally:
            demo.signal(signal.SIGINT).ends(0)
    assert children
    assert not any(child.is_running() for child in children)
    assert not os.path.exists(os.path.dirname(told["token_file"]))
