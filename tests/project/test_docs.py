"""The examples on the pages for a daemon's author, run as they are written against a real broker.

A page's Python blocks run in order in one module, with the hub as the default broker. Its
check then uses what they defined. To add a page, put it in ``PAGES``.
"""

import asyncio
import logging
import re
import signal
import subprocess
import sys
import tomllib
import types
import warnings
from pathlib import Path

import pytest
import trio

import staysail
from support.acme import Queue, Tick
from support.brokers import RabbitBroker, short_folder
from support.site import Site, await_schema
from support.waiting import PATIENCE, eventually, take, until

DOCS = Path(__file__).parents[2] / "docs"


def blocks(name, language):
    text = (DOCS / name).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_examples(page, module):
    text = page.read_text()
    found = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert found, f"{page.name} has no Python"
    for block in found:
        # Padded, so that a traceback shows the page's own lines.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), vars(module))


def check_api(page, site, capsys):
    assert (page.queue.limit, page.queue.handled.value, page.queue.latency.count) == (50, 1, 1)
    agent = site.agent()

    class Busy(page.Queue, schema="acme.queue"):
        """The page's own queue is empty, and its console looks for deep ones."""

        @staysail.gauge
        def depth(self) -> int:
            return 11

    site.agent("worker2").add(Busy(name="busy"))
    agent.add(page.queue)
    agent.add(page.Disk(path="/", free=7))
    agent.emit(page.JobFailed(job="7.0"))
    console = site.console()

    page.report(site.broker.url)

    assert capsys.readouterr().out == "worker2 {'name': 'busy'} 100\n"
    assert page.queue.limit == 5
    assert [record.values for record in console.get("acme.disk").items] == [
        {"path": "/", "free": 7}
    ]
    with console.events(from_start=True) as events:
        failed, *audits = take(events, 4)
    assert (failed.severity, failed.values) == ("error", {"job": "7.0", "retries": 0})
    assert [(e.values["member"], e.values["outcome"], e.values["arguments"]) for e in audits] == [
        ("limit", "done", {"limit": 5}),
        ("unlock", "started", {"password": "<secret>"}),
        ("unlock", "done", {"password": "<secret>"}),
    ]


def check_api_hosts(page, site, capsys):
    with site.console().events(agent="mailer*", schema=page.JobFailed) as events:
        for run in (trio.run, lambda main: asyncio.run(main())):
            run(page.main)
            assert take(events, 1)[0].to(page.JobFailed) == page.JobFailed(job="8.0")


def check_api_extras(page, site, capsys):
    agent = site.agent()
    page.publish(agent, ["tea", "jam"])
    page.check_disk(agent, 5)
    console = site.console()
    await_schema(console, "acme.order")
    orders = [record.values for record in console.get(page.Order).items]
    assert orders == [{"number": 1, "item": "tea"}, {"number": 2, "item": "jam"}]
    [finding] = console.get("staysail.finding").items
    assert finding.key == {"code": "full-disk", "subject": "/var"}
    page.check_disk(agent, 10**9)
    assert console.get("staysail.finding").items == []

    logger = logging.getLogger("acme")
    page.serve(agent, [1, 2])
    site.callback(logger.removeHandler, logger.handlers[-1])
    logger.warning("out of %s", "jam")
    with console.events(schema="staysail.log", from_start=True) as events:
        assert take(events, 1)[0].values["message"] == "out of jam"


def check_events(page, site, capsys):
    class Enough(Exception):
        pass

    def handle(event):
        seen.append(event.values["n"])
        if len(seen) in (2, 4):
            raise Enough

    agent, seen = site.agent(), []
    for n in (1, 2, 3):
        agent.emit(Tick(n=n))
    for _ in range(2):
        with pytest.raises(Enough):
            page.follow(handle)
    assert seen == [1, 2, 2, 3]  # the one that it was handling comes again


def check_hosts(page, site, capsys):
    # Python 3.12's words. Every warning that gets through is an error here.
    words = "This process (pid=7) is multi-threaded, use of fork() may lead to deadlocks"
    warnings.warn(words, DeprecationWarning, stacklevel=1)

    Path("settings.py").write_text("\n".join(blocks("hosts.md", "python")))
    Path("myapp.py").write_text("import staysail\nagent = staysail.start(name='app')\napp = print")
    log, socket = Path("log"), site.enter_context(short_folder()) / "http"
    options = ["--preload", "--config", "settings.py", "--bind", f"unix:{socket}", "myapp:app"]
    with log.open("w") as errors:
        server = subprocess.Popen([sys.executable, "-m", "gunicorn", *options], stderr=errors)
    site.callback(server.wait, PATIENCE)
    site.callback(server.send_signal, signal.SIGQUIT)
    eventually(lambda: re.search(r"worker \d+ is app", log.read_text()))
    console = site.console()
    eventually(lambda: [info.name for info in console.agents()] == ["app", "app#2"])


def check_plugins(page, site, capsys):
    [project] = blocks("plugins.md", "toml")
    [(group, entries)] = tomllib.loads(project)["project"]["entry-points"].items()
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text(f"[{group}]\ndisks = {entries['disks']}")
    patch = site.enter_context(pytest.MonkeyPatch.context())
    patch.syspath_prepend(Path.cwd())
    patch.setitem(sys.modules, "acme.disks", page)

    site.agent(plugins={"disks": {"path": "/tmp"}})
    console = site.console()
    await_schema(console, "acme.disk")
    (disk,) = eventually(lambda: console.get("acme.disk", where="free>0").items)
    assert disk.key == {"path": "/tmp"}


PAGES = {
    check_api: "api.md",
    check_api_hosts: "api.md",
    check_api_extras: "api.md",
    check_events: "events.md",
    check_hosts: "hosts.md",
    check_plugins: "plugins.md",
}


@pytest.mark.parametrize("check", PAGES)
def test_the_examples_do_what_the_page_says(check, hub_site, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STAYSAIL_BROKER", hub_site.broker.url)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    run_examples(DOCS / PAGES[check], module)

    check(module, hub_site, capsys)


def test_the_settings_for_certificate_logins_are_those_that_the_suite_logs_in_with(rabbitmq):
    def settings(text):
        return set(re.sub(r"\.\d+ =", " =", text).splitlines())

    [shown] = blocks("security.md", "ini")
    assert settings(shown) <= settings((rabbitmq.folder / "rabbitmq.conf").read_text())


def test_a_login_with_both_roles_publishes_and_observes(rabbitmq):
    """tests/interop/test_permissions.py has the other roles."""
    [script] = blocks("security.md", "sh")
    record = "rabbitmqctl() { printf '%s\\n' \"$@\"; }\n"
    words = subprocess.check_output(["sh", "-euc", f"{record}{script}staysail_both two"], text=True)
    *_, topics, resources = re.split(r"(?m)^set_\w+\n", words)
    rabbitmq.add_vhost("both")
    permissions, topic = resources.split()[-3:], topics.split()[-2:]
    rabbitmq.add_user("two", "secret", vhost="both", permissions=permissions, topic=topic)

    with Site(RabbitBroker(rabbitmq)) as site:
        url = rabbitmq.url("two", "secret", "both")
        agent = site.agent(url=url)
        inbox = agent.add(Queue(name="inbox"))
        agent.emit(Tick(n=1))
        console = site.console(url)
        with console.events(schema=Tick, from_start=True) as events:
            assert take(events, 1)[0].values == {"n": 1}
        with console.watch(Queue, interval=3600) as changes:
            take(changes, 1)
            inbox.limit = 5
            until(changes, lambda record: record.values["limit"] == 5)
