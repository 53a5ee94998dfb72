"""Logging in, through the public API: each way works, each failure is named, no password shows."""

import logging
import os
import secrets
import shutil
import socket
import textwrap
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme

import staysail
import staysail.console
from support.acme import Queue
from support.brokers import RabbitBroker
from support.plain_client import PlainClient
from support.site import Site, await_state, health
from support.waiting import PATIENCE, eventually

# Its middle reads the same however it is quoted or escaped.
MARK = "Zq7kXw2"
PASSWORD = f"p@ß:{MARK}/#, ?%41"


@pytest.fixture
def site(rabbitmq):
    with Site(RabbitBroker(rabbitmq)) as made:
        yield made


@pytest.fixture
def user(rabbitmq):
    rabbitmq.add_user(name := f"user.{secrets.token_hex(4)}", PASSWORD)
    return name


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def written(path, content):
    """Replace a file in one step, as a rotation should."""
    path.with_suffix(".new").write_bytes(content.encode() if isinstance(content, str) else content)
    return path.with_suffix(".new").replace(path)


def test_each_way_of_logging_in_gives_a_verified_user(site, rabbitmq, user, tmp_path, monkeypatch):
    plain, tls = rabbitmq.url(user, None), rabbitmq.url(user, None, tls=True)
    cert_file, key_file = rabbitmq.client_certificate(user)
    both = written(tmp_path / "both.pem", key_file.read_bytes() + cert_file.read_bytes())
    password_file = written(tmp_path / "password", f"{PASSWORD}\n")
    trust = {"ca_file": rabbitmq.ca_file}
    ways = {
        "url": (rabbitmq.url(user, PASSWORD), {}, {}),
        "argument": (plain, {"password": PASSWORD}, {}),
        "file": (plain, {"password_file": password_file}, {}),
        "variable": (plain, {}, {"STAYSAIL_PASSWORD": PASSWORD}),
        "variable-file": (plain, {}, {"STAYSAIL_PASSWORD_FILE": password_file}),
        "url-over-file": (rabbitmq.url(user, PASSWORD), {"password_file": tmp_path / "no"}, {}),
        "file-over-variable": (plain, {"password_file": password_file}, {"STAYSAIL_PASSWORD": "x"}),
        "argument-first": (plain, {"password": PASSWORD}, {"STAYSAIL_PASSWORD_FILE": "no"}),
        "ca-file": (tls, {"password": PASSWORD, **trust}, {}),
        "system-trust": (tls, {"password": PASSWORD}, {"SSL_CERT_FILE": rabbitmq.ca_file}),
        "unverified": (tls, {"password": PASSWORD, "tls_verify": False}, {}),
        "certificate": (tls, {"cert_file": cert_file, "key_file": key_file, **trust}, {}),
        "certificate-with-key": (tls, {"cert_file": both, **trust}, {}),
        "anonymous": (rabbitmq.url(None), {}, {}),
    }

    for name, (url, options, variables) in ways.items():
        with monkeypatch.context() as patch:
            for variable, value in variables.items():
                patch.setenv(variable, str(value))
            # OpenSSL's variable is read at each connect, so it must stay until then.
            wait = "SSL_CERT_FILE" in variables
            agent = site.agent(name, url=url, connected=wait, operators=[user], **options)
            agent.add(Queue(name="inbox"))
            with staysail.console.connect(url, **options) as console:
                assert console.status.user == ("" if name == "anonymous" else user)

    console = site.console(tls, cert_file=both, **trust)
    eventually(lambda: len(console.agents()) == len(ways))
    assert {a.name: a.user for a in console.agents()} == dict.fromkeys(ways, user) | {
        "anonymous": ""
    }
    assert console.call("certificate", Queue, "purge", {"older_than": 1}) == 1


def test_files_are_read_as_editors_and_windows_save_them(rabbitmq, user, tmp_path):
    pem = rabbitmq.ca_file.read_text()
    certificate, key = (path.read_text() for path in rabbitmq.client_certificate(user))
    bundle = f"# Root CA für Tests\n{trustme.CA().cert_pem.bytes().decode()}\n{pem}"
    forms = [
        lambda text: text.rstrip("\n").encode(),
        lambda text: f"\n{text}\n\n".replace("\n", " \r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: textwrap.indent(text, "    ").encode(),
    ]
    url = rabbitmq.url(user, None, tls=True)

    for form in forms:
        ca_file = written(tmp_path / "ca.pem", form(bundle))
        for files in (
            {"password_file": form(f"{PASSWORD}\n")},
            {"cert_file": form(certificate), "key_file": form(key)},
            {"cert_file": form(certificate) + form(key)},
        ):
            options = {name: written(tmp_path / name, data) for name, data in files.items()}
            with staysail.console.connect(url, ca_file=ca_file, **options) as console:
                assert console.status.user == user


def test_passwords_and_certificates_rotate_with_no_restart(site, rabbitmq, user, tmp_path, caplog):
    cert_file, key_file = rabbitmq.client_certificate(user)
    ca_file = Path(shutil.copy(rabbitmq.ca_file, tmp_path))
    password_file = written(tmp_path / "password", PASSWORD)
    url, stranger = rabbitmq.url(user, None, tls=True), trustme.CA()
    site.agent("by-password", url=url, ca_file=rabbitmq.ca_file, password_file=password_file)
    site.agent("by-certificate", url=url, ca_file=ca_file, cert_file=cert_file, key_file=key_file)
    console = site.console()

    def reconnect(name):
        stream = await_state(console, name, "alive").stream
        (queue,) = [queue for queue in rabbitmq.queues() if stream in queue]
        rabbitmq.delete_queue(queue)

    def last_error(name):
        """Nothing while the agent is away."""
        found = console.get("staysail.agent", agent=name, timeout=0.5).items
        return found and found[0].values["last_error"]

    rabbitmq.ctl("change_password", user, "the next one")
    written(password_file, "the next one")
    reconnect("by-password")
    eventually(lambda: last_error("by-password"))

    written(ca_file, stranger.cert_pem.bytes())
    reconnect("by-certificate")
    eventually(lambda: "its TLS certificate was not accepted" in caplog.text)

    revoked = stranger.issue_cert("client.invalid", common_name=user)
    written(key_file, revoked.private_key_pem.bytes())
    written(cert_file, revoked.cert_chain_pems[0].bytes())
    written(ca_file, rabbitmq.ca_file.read_bytes())
    eventually(lambda: "refused our client certificate" in caplog.text)

    for fresh, old in zip(rabbitmq.client_certificate(user), (cert_file, key_file), strict=True):
        fresh.replace(old)
    eventually(lambda: last_error("by-certificate"))


def test_a_failover_list_is_tried_in_order_and_again_when_a_broker_dies(
    site, rabbitmq, hub, closed_port, monkeypatch
):
    urls = [f"amqp://127.0.0.1:{closed_port}", hub.url, rabbitmq.url()]
    monkeypatch.setenv("STAYSAIL_BROKER", ",".join(urls))
    agent = site.enter_context(staysail.start(name="worker", publish_interval=0.05))
    assert agent.flush(PATIENCE)
    console = site.console(urls)
    assert health(console)["broker"] == console.status.broker == hub.url

    hub.kill()

    eventually(lambda: console.status.user == "guest")
    await_state(site.console(), "worker", "alive")


def test_each_failure_is_named_and_none_shows_the_password(
    site, rabbitmq, user, closed_port, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG, "staysail")
    good, tls = rabbitmq.url(user, PASSWORD), rabbitmq.url(user, PASSWORD, tls=True)
    bare, bare_tls = rabbitmq.url(user, None), rabbitmq.url(user, None, tls=True)
    rabbitmq.add_vhost(closed := f"closed-{secrets.token_hex(4)}")
    rabbitmq.add_user(mute := f"mute.{secrets.token_hex(4)}", PASSWORD, topic=("^$", "^$"))
    stranger = trustme.CA()
    other_ca = written(tmp_path / "ca.pem", stranger.cert_pem.bytes())
    forged = stranger.issue_cert("client.invalid", common_name=user)
    forged_file = written(tmp_path / "forged.pem", forged.private_key_and_cert_chain_pem.bytes())
    cert_file, key_file = rabbitmq.client_certificate("nobody-here")
    wrong_file = written(tmp_path / "wrong", f"{MARK}!\n")
    two_lines = written(tmp_path / "two", f"{user}\n{PASSWORD}\n")
    latin = written(tmp_path / "latin", PASSWORD.encode("latin-1"))
    trust = {"ca_file": rabbitmq.ca_file}
    unknown = {"cert_file": cert_file, "key_file": key_file, **trust}
    cases = [
        ("wrong password", rabbitmq.url(user, f"{MARK}!"), {}),
        ("wrong password", bare, {"password_file": wrong_file}),
        ("wrong password", bare_tls, {"password": f"{MARK}!", **trust}),
        ("there is no password", bare, {}),
        ("cannot read the password file", bare, {"password_file": tmp_path / "absent"}),
        ("has 2 lines", bare, {"password_file": two_lines}),
        ("not UTF-8", bare, {"password_file": latin}),
        ("virtual host 'absent'", f"{good}/absent", {}),
        (f"virtual host '{closed}'", f"{good}/{closed}", {}),
        ("permission denied", rabbitmq.url(mute, PASSWORD), {}),
        ("its TLS certificate", tls, {}),
        ("its TLS certificate", tls, {"ca_file": other_ca}),
        ("Hostname mismatch", tls.replace("127.0.0.1", "localhost"), trust),
        ("holds no certificate", tls, {"ca_file": wrong_file}),
        ("client certificate", bare_tls, {"cert_file": forged_file, **trust}),
        ("client certificate", bare_tls, {"cert_file": wrong_file, **trust}),
        ("client certificate", rabbitmq.url("nobody-here", None, tls=True), unknown),
        ("use amqps://", tls.replace("amqps", "amqp"), {}),
        ("speaks TLS", good.replace("amqp", "amqps"), trust),
        ("refused", f"amqp://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{closed_port}", {}),
    ]
    tap = site.enter_context(PlainClient(rabbitmq.url()))
    tap.listen("#")
    shown = []

    def attempt(number):
        words, url, options = cases[number]
        with staysail.start(url, name=f"case{number}", **options) as agent:
            with pytest.raises(staysail.UnreachableError) as caught:
                staysail.console.connect(url, **options)
            shown.extend(
                [repr(agent), repr(caught.value), *traceback.format_exception(caught.value)]
            )
            assert words in str(caught.value)
            eventually(
                lambda: [m for m in caplog.messages if f"case{number}: " in m and words in m]
            )

    # Side by side, as RabbitMQ takes 3 s to refuse a login.
    with ThreadPoolExecutor(len(cases)) as pool:
        attempts = [pool.submit(attempt, number) for number in range(len(cases))]
        # An agent that fails over publishes why.
        site.agent(url=[cases[0][1], good])
        for each in attempts:
            each.result()
    console = site.console(good)
    assert "wrong password" in health(console)["last_error"]
    shown += [repr(console), repr(console.status), repr(console.agents()), caplog.text]
    tap.send("staysail.end", b"end")
    wire = b"".join(body for _, body in iter(tap.receive_bytes, ("guest", b"end")))
    state = Path(os.environ["XDG_STATE_HOME"])
    site.close()
    stored = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())

    for text in ("".join(shown).encode(), wire, stored):
        assert b"wrong password" in text
        assert MARK.encode() not in text
