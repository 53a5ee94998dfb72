"""Broker URLs are read exactly, and no text made from one shows its password."""

import os
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from staysail._amqp.url import Broker, hub_path, hub_url, parse_brokers, socket_url
from staysail._errors import ConfigError


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("broker", ("amqp", "", "broker", 5672, "")),
        ("broker:1", ("amqp", "", "broker", 1, "")),
        (" AMQPS://Broker.Example/ ", ("amqps", "", "broker.example", 5671, "")),
        ("amqp://ops@broker/%2F", ("amqp", "ops", "broker", 5672, "/")),
        ("amqp://a%40b:c@[::1]:65535/site", ("amqp", "a@b", "::1", 65535, "site")),
    ],
)
def test_a_url_gives_its_parts(url, parts):
    for broker in (Broker(url), Broker(str(Broker(url)))):
        assert (broker.scheme, broker.user, broker.host, broker.port, broker.vhost) == parts


@pytest.mark.parametrize(
    ("written", "meant"), [("a%2Fb%2C", "a/b,"), ("p@ss:word", "p@ss:word"), ("", "")]
)
def test_a_password_is_kept_exactly(written, meant):
    assert Broker(f"amqp://ops:{written}@broker").password.reveal() == meant


def test_a_password_is_never_shown():
    broker = Broker("amqp://ops:hunter2@broker/site")
    assert str(broker) == "amqp://ops@broker:5672/site"
    assert "hunter2" not in f"{broker!r} {broker.place} {vars(broker)}"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("http://ops:hunter2@broker", "scheme"),
        ("ops:hunter2@broker/://", "scheme"),
        ("amqp://ops:hunter2/x@broker", "percent-encode"),
        ("amqp://ops:hunter2#@broker", "percent-encode"),
        ("amqp://ops:hunter2", "port"),
        ("amqp://:hunter2@broker", "no user"),
        ("amqp://ops:hunter2@", "host"),
        ("amqp://ops:hunter2@::1", "brackets"),
        ("amqp://ops:hunter2@[broker]", "IPv6"),
        ("amqp://ops:hunter2@broker:0", "port"),
        ("amqp://ops:hunter2@broker:65536", "port"),
        ("amqp://ops:hunter2%ff@broker", "UTF-8"),
        ("amqp+unix://ops:hunter2@broker", "absolute"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, advice):
    with pytest.raises(ConfigError, match=advice) as caught:
        parse_brokers(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@given(st.text() | st.text("amqps+unix:/@[]%2F.,1 ").map("amqp://".__add__))
def test_any_text_is_a_broker_or_a_config_error(text):
    try:
        brokers = parse_brokers(text)
    except ConfigError:
        return
    assert [Broker(str(broker)).place for broker in brokers] == [b.place for b in brokers]


@pytest.mark.parametrize(
    "given", ["amqp://a,amqps://b", " amqp://a,  amqps://b,", "a amqps://b", ["a", "amqps://b"]]
)
def test_a_failover_list_keeps_its_order(given):
    assert [str(broker) for broker in parse_brokers(given)] == ["amqp://a:5672", "amqps://b:5671"]


@pytest.mark.parametrize("given", ["", [], [1], 5672, "a,b"])
def test_a_list_that_names_no_broker_is_refused(given):
    with pytest.raises(ConfigError):
        parse_brokers(given)


@pytest.mark.parametrize("path", ["/run/hub.sock", "/a b/50%,c", os.fsdecode(b"/\xff")])
def test_any_socket_path_survives_as_a_url(path):
    assert [broker.path for broker in parse_brokers(socket_url(path))] == [path]


def test_the_default_hub_is_in_the_runtime_folder(monkeypatch):
    assert Broker(hub_url()).path == f"{os.environ['XDG_RUNTIME_DIR']}/staysail/hub.sock"
    monkeypatch.setenv("XDG_RUNTIME_DIR", "relative")
    assert os.path.isabs(hub_path())
