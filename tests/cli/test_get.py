"""``schema`` and ``get``."""

import signal

from support.acme import Queue
from support.daemons import Daemon


def test_objects_are_described_selected_and_shown(cli, queues):
    described, table = cli("schema", "acme.queue"), cli("get", "acme.queue", "--key", "name=inbox")
    some = cli("get", "acme.queue", "--json", "--where", "depth>10", "--label", "site=ams")
    listed = cli("schema", "--json", "--agent", "w[12]")
    described.ends(0, "A queue of jobs.", "purge(older_than) -> int", "(writable, secret)")
    assert {each["name"]: each["agents"] for each in listed.records}["acme.queue"] == ["w1", "w2"]
    (record,) = some.ends(0).records
    assert (record["agent"], record["schema"]) == ("w2", "acme.queue")
    assert record["key"] == {"name": "inbox"}
    values = {"limit": 100, "mode": "SAFE", "owner": None, "handled": 0, "depth": 20}
    assert record["values"] == {"name": "inbox", **values}
    head, *rows = table.ends(0).out.splitlines()
    assert "LIMIT (jobs)" in head
    assert [row.split() for row in rows] == [
        [name, "inbox", "100", "SAFE", "null", "(hidden)", "0", str(queue.jobs)]
        for name, queue in queues.items()
    ]


def test_a_mistake_is_not_taken_for_an_empty_answer(cli, queues):
    empty, field = (cli("get", "acme.queue", "--where", each) for each in ("depth>99", "dept>1"))
    schema, agent = cli("get", "acme.queu"), cli("get", "acme.queue", "--agent", "db")
    assert empty.ends(0, "no acme.queue matches").out == ""
    field.ends(2, "there is no field 'dept'")
    schema.ends(1, "did you mean acme.queue?")
    agent.ends(3, "no agent is named db")


def test_watching_shows_changes_deletions_and_staleness(cli, site):
    with Daemon(site.broker.url, heartbeat=0.5, publish_interval=0.05) as daemon:
        daemon.do("a, b = agent.add(Queue(name='a')), agent.add(Queue(name='b')); agent.flush(40)")
        lines = cli("get", "acme.queue", "--watch", "--json")
        screen = cli("get", "acme.queue", "--watch", terminal=(24, 120))
        lines.await_text('"name": "b"')
        screen.await_text("2 objects")
        daemon.do("a.limit = 4711; agent.remove(b)")
        lines.await_text("4711").await_text('"deleted": true')
        screen.await_text("4711").await_text("1 object,")
    lines.await_text('"state": "lost"').signal(signal.SIGTERM)
    screen.await_text("1 stale").signal(signal.SIGINT)
    last = lines.ends(3).records[-1]
    assert (last["values"]["limit"], last["state"]) == (4711, "lost")
    assert last["age"] > 0
    assert "\x1b[?25h" in screen.ends(3).out, "the cursor was left hidden"


def test_a_narrow_terminal_loses_no_value(cli, site):
    agent = site.agent()
    for number in range(2):
        agent.add(Queue(name=f"q{number}", limit=4711 + number, jobs=9000 + number))
    shown = cli("get", "acme.queue", terminal=(24, 36), env={"TERM": "dumb"})
    shown.ends(0, "4711", "4712", "9000", "9001")
    assert max(map(len, shown.out.splitlines())) <= 36
