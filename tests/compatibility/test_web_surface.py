"""The web console's routes, parameters, JSON keys, metric names and the contract of a view."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.acme import JobFailed, Queue
from support.command import Command
from support.waiting import eventually
from support.web import TOKEN, Stand

QUEUE = {"agent": "worker", "schema": "acme.queue"}
INBOX = QUEUE | {"key": json.dumps({"name": "inbox"})}
#: For each of /api/v1/: its parameters, and the keys of its answer.
READS = {
    "status": (
        "",
        "connected ready since broker user last_error problems stored_events stored_bytes",
    ),
    "agents": ("q state offset limit", "items total"),
    "findings": ("q agent offset limit", "items total"),
    "schemas": ("agent offset limit", "items total"),
    "objects": ("schema agent key where q sort offset limit", "items total truncated failures"),
    "series": ("agent schema field key start end points", "kind unit step times lines marks"),
    "events": ("agent schema severity q start end before limit", "items older searched_to"),
}
ITEMS = {
    "agents": """name state epoch user stream labels host pid software last_seen uptime backlog
        schemas problem since""",
    "findings": "agent code subject severity summary since evidence advice stale",
    "schemas": "name version kind severity doc fields methods agents",
    "objects": "agent schema version key values errors received stale",
    "events": "agent stream seq time schema severity values",
}
NEEDED = {"objects": QUEUE, "series": INBOX | {"field": "depth"}, "events": {"severity": "error"}}
#: A page's URL, with a text that it shows and one that its parameters leave out.
PAGES = [
    ("/", {"q": "site=ams", "state": "alive"}, "site=ams", None),
    ("/", {"q": "nobody"}, "Fleet", "site=ams"),
    ("/agent", {"name": "worker"}, "nothing moves", None),
    ("/objects", {}, "acme.queue", None),
    ("/objects", QUEUE | {"where": "depth>1", "sort": "-depth"}, "inbox", "spare"),
    ("/objects", QUEUE | {"q": "spare"}, "spare", "inbox"),
    ("/object", INBOX | {"start": "1h", "end": "1s"}, "inbox", "spare"),
    ("/events", {"agent": "w*", "schema": "acme.*", "severity": "error"}, "first-job", None),
    ("/events", {"q": "nothing like it"}, "Timeline", "first-job"),
    ("/events", {"start": "2h", "end": "1h"}, "Timeline", "first-job"),
    ("/views/condor", {}, "HTCondor", None),
    ("/login", {}, "token", None),
]
#: Each has ``staysail_web_`` before it, and its labels after it.
METRICS = """
    agent_up:agent agent_state:agent,state agents:state agent_last_seen_timestamp_seconds:agent
    agent_starts_total:agent agent_backlog_events:agent agent_objects_age_seconds:agent
    finding:agent,code,severity,subject findings:severity broker_up: recorded_events_total:
    expired_events_total: gaps_total: lost_events_total: history_up: stored_bytes: stored_events:
    dropped_samples_total: sample_interval_seconds: truncated_classes: series: series_limit:
    omitted_objects:reason,schema
"""
VIEW = """
TITLE = "Mine"
SCHEMAS = ["acme.queue", "acme.absent"]

def build(objects):
    assert objects["acme.absent"] == []
    queues = objects["acme.queue"]
    rows = [[q, q.agent, q.schema, q.key, q.values["depth"], q.stale] for q in queues]
    return [
        {"title": "Counted", "counts": {"full": 77}, "tones": {"full": "error", "a": "warning"}},
        {"title": "Listed", "columns": list("abcdef"), "rows": rows, "tones": {"worker": "good"}},
    ]
"""


@pytest.fixture(scope="module")
def stand():
    with Stand() as made:
        (about := made.folder / "mine-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[staysail.views]\nmine = my_view\n")
        (made.folder / "my_view.py").write_text(VIEW)
        env = {"STAYSAIL_WEB_TOKEN": TOKEN, "PYTHONPATH": str(made.folder)}
        made.site = web = made.web("--allow-actions", "--max-series", 6, env=env)
        agent = made.agent("worker", labels={"site": "ams"}, ring_bytes=65536)
        agent.add(Queue(name="inbox", jobs=5))
        agent.add(Queue(name="spare"))
        agent.raise_finding("stuck", "nothing moves")
        assert not agent.emit(JobFailed(job="x" * 60_000))
        agent.emit(JobFailed(job="first-job"))
        web.await_items("objects", 2, **QUEUE)
        web.await_items("events", 2, severity="error")
        web.await_items("findings")
        yield made


@pytest.mark.parametrize("name", READS)
def test_the_api_keeps_its_parameters_and_keys(stand, name):
    parameters, keys = READS[name]
    blank = dict.fromkeys(parameters.split(), "")
    answer = stand.site.ask(f"/api/v1/{name}", **blank | NEEDED.get(name, {})).json
    assert set(answer) == set(keys.split())
    if name in ITEMS:
        assert set(answer["items"][0]) == set(ITEMS[name].split())


def test_actions_and_errors_keep_their_keys(stand):
    web, order = stand.site, QUEUE | {"key": {"name": "spare"}, "timeout": 30}
    purge = order | {"method": "purge", "arguments": {"older_than": 1}}
    assert web.ask("/api/v1/call", purge).json == {
        "agent": "worker",
        "outcome": "done",
        "result": 1,
    }
    write = order | {"values": {"limit": 100}}
    assert web.ask("/api/v1/set", write).json == {
        "agent": "worker",
        "outcome": "done",
        "result": None,
    }
    for answer, status, code, more in (
        (web.ask("/api/v1/agents", headers={}), 401, "no-token", {}),
        (web.ask("/api/v1/agents", state="odd"), 400, "bad-request", {}),
        (web.ask("/api/v1/nothing"), 404, "no-such-route", {}),
        (
            web.ask("/api/v1/set", write | {"agent": "x"}),
            404,
            "no-such-agent",
            {"outcome": "not-run"},
        ),
    ):
        body = answer.json
        assert body["error"].pop("message")
        assert (answer.status, body) == (status, {"error": {"code": code}} | more)


def test_the_api_says_what_the_command_says(stand):
    def run(words):
        return stand.enter_context(Command(*words.split(), "--json", "--broker", stand.broker.url))

    web = stand.site
    agents, schemas, objects = run("agents"), run("schema acme.queue"), run("get acme.queue")
    events = run("events --from-start --schema acme.* --count 1")
    refusal = run("call worker acme.queue purge older_than=1 --key name=none")
    assert set(agents.records[0]) <= set(web.items("agents")[0])
    assert schemas.records[0] in web.items("schemas")
    for ours, theirs in (
        (web.items("objects", **QUEUE), objects.records),
        (web.items("events", schema="acme.*")[::-1], events.records),
    ):
        assert len(ours) == 2
        assert [{n: a[n] for n in b} for a, b in zip(ours, theirs, strict=True)] == theirs
    purge = QUEUE | {"key": {"name": "none"}, "method": "purge", "arguments": {"older_than": 1}}
    assert [web.ask("/api/v1/call", purge).json] == refusal.records


@pytest.mark.parametrize(("path", "query", "shown", "hidden"), PAGES)
def test_a_bookmark_still_works(stand, path, query, shown, hidden):
    answer = stand.site.ask(path, **query)
    assert (answer.status, shown in answer.text) == (200, True)
    assert hidden is None or hidden not in answer.text


def test_metrics_keep_their_names_and_labels(stand):
    def scrape():
        text = stand.site.ask("/metrics").text
        return "staysail_web_omitted_objects{" in text and text

    text = eventually(scrape)
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    found = {f"{each.name}:{','.join(sorted(each.labels))}" for each in samples}
    assert {f"staysail_web_{each}" for each in METRICS.split()} <= found
    assert "# TYPE staysail_web_dropped_messages_total counter" in text


def test_a_package_contributes_a_view(stand):
    assert '<a href="/views/mine">Mine</a>' in stand.site.ask("/").text
    page = stand.site.ask("/views/mine")
    assert page.status == 200, page.text
    assert re.search(r"Counted.*77.*full.*Listed.*/object\?agent=worker.*inbox", page.text, re.S)
