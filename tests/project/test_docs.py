"""The Python examples in the manual, run as they are written against a real hub.

A page's blocks run in order in one module, with the hub as the default broker. Its check then
uses what they defined. To add a page, put it in ``PAGES``.
"""

import re
import sys
import types
from pathlib import Path

import pytest

import staysail
from support.site import await_schema
from support.waiting import eventually, take

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page, module):
    text = page.read_text()
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks, f"{page.name} has no Python"
    for block in blocks:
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


def check_plugins(page, site, capsys):
    site.agent(plugins={"example:Disks": {"path": "/tmp"}})
    console = site.console()
    await_schema(console, "acme.disk")
    (disk,) = eventually(lambda: console.get("acme.disk", where="free>0").items)
    assert disk.key == {"path": "/tmp"}


PAGES = {"api.md": check_api, "plugins.md": check_plugins}


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_do_what_the_page_says(name, hub_site, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STAYSAIL_BROKER", hub_site.broker.url)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    run_examples(DOCS / name, module)

    PAGES[name](module, hub_site, capsys)
