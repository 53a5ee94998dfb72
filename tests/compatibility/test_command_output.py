"""The exit statuses and the keys of ``--json`` that scripts rely on. Keys may only be added."""

import contextlib
import signal

import pytest

from staysail._cli.exits import Exit
from support.acme import JobFailed, Queue
from support.command import Command
from support.waiting import PATIENCE

FIELD = "doc name required role secret type unit writable"
OBJECT = "agent errors key schema values version"


def keys(record):
    return " ".join(sorted(record))


@pytest.fixture
def cli(hub_site, monkeypatch):
    monkeypatch.setenv("STAYSAIL_BROKER", hub_site.broker.url)
    with contextlib.ExitStack() as stack:
        yield lambda *words: stack.enter_context(Command(*words, "--json"))


def test_exit_statuses():
    wanted = {"DONE": 0, "FAILED": 1, "USAGE": 2, "UNREACHED": 3, "UNKNOWN": 4}
    assert {each.name: each.value for each in Exit} == wanted


def test_the_fleet_commands(cli, hub_site):
    agent = hub_site.agent("w")
    agent.add(Queue(name="inbox"))
    assert not agent.emit(JobFailed(job="x" * 2**21))
    assert agent.emit(JobFailed(job="7.0")) and agent.flush(PATIENCE)
    agents, schema, get = cli("agents"), cli("schema", "acme.queue"), cli("get", "acme.queue")
    watch = cli("get", "acme.queue", "--watch")
    call = cli("call", "w", "acme.queue", "purge", "older_than=1")
    failed = cli("call", "w", "acme.queue", "log_in", "password=x")
    write = cli("set", "w", "acme.queue", "limit=1")
    events = cli("events", "--from-start", "--count", 1)

    assert keys(agents.ends(0).records[0]) == (
        "backlog epoch host labels last_seen name pid problem schemas software state stream "
        "uptime user"
    )
    (described,) = schema.ends(0).records
    (purge,) = (each for each in described["methods"] if each["name"] == "purge")
    assert keys(described) == "agents doc fields kind methods name severity version"
    assert keys(purge) == "arguments doc name result"
    assert keys(described["fields"][0]) == keys(purge["arguments"][0]) == FIELD
    assert keys(get.ends(0).records[0]) == OBJECT
    watch.await_text("\n").signal(signal.SIGINT)
    assert keys(watch.ends(0).records[0]) == keys([*OBJECT.split(), "age", "deleted", "state"])

    assert call.ends(0).records == [{"agent": "w", "outcome": "done", "result": 1}]
    assert write.ends(0).records == [{"agent": "w", "outcome": "done", "result": None}]
    (failure,) = failed.ends(1).records
    assert (keys(failure), failure["outcome"]) == ("agent error outcome", "failed")
    assert keys(failure["error"]) == "code message"

    gap, event = events.ends(1).records
    assert (keys(gap), keys(gap["gap"])) == ("agent gap stream", "count first reason")
    assert keys(event) == "agent schema seq severity stream time values"


def test_status_and_hub(cli, hub_site, tmp_path):
    hub = cli("hub", "--listen", "0")
    with hub_site.agent(state_dir=tmp_path) as agent:
        assert agent.emit(JobFailed(job="7.0")) and agent.flush(PATIENCE)
    (segment,) = tmp_path.rglob("*.seg")
    segment.write_bytes(segment.read_bytes()[:-1] + b"?" * 64)
    (report,) = cli("status", tmp_path).ends(1).records

    assert keys(report) == (
        "backlog broker epoch findings journal last_error last_seen link losses name newer path "
        "pid state streams"
    )
    assert keys(report["streams"][0]) == (
        "damaged_bytes first in_ring last records size_bytes stream unsent"
    )
    assert keys(report["findings"][0]) == "advice code evidence severity since subject summary"
    assert keys(hub.await_text("\n").signal(signal.SIGTERM).ends(0).records[0]) == "url"
