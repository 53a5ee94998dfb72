"""What the web console stored in its first release reads whole: history, token and session."""

import contextlib
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import pytest

from staysail import Ref
from staysail._cli.web import _default_history
from staysail._web.access import Access, read_token
from staysail._web.history import charts, timeline
from staysail._web.history.folder import History
from staysail._web.history.samples import series_id
from staysail._web.model.tables import identity_of, unpack_row
from staysail.console import AgentInfo, EventRecord, Field, Gap, Method, Schema, State, ValueType

SAMPLES = Path(__file__).parent / "samples"
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
TIME, STREAM, KEY, INT = 1769860800, "00112233445566ff", {"name": "inbox"}, ValueType("int")
FIELDS = (
    Field("name", ValueType("str"), "key", required=True),
    Field("depth", ValueType("optional", INT), "gauge", "jobs", "Waiting."),
    Field("handled", INT, "counter"),
    Field("wait", ValueType("histogram"), "histogram", "s"),
)


@pytest.fixture
def history(tmp_path):
    for name in ("events", "fleet"):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{name}.sqlite")) as db:
            db.executescript((SAMPLES / f"history-v1/{name}.sql").read_text("utf-8"))
    with contextlib.closing(History(str(tmp_path), 30 * 86400, 10**9)) as opened:
        yield opened


async def test_events_are_found_and_the_subscription_goes_on(history):
    async def find(**search):
        page = await store.database.read(lambda db: timeline.find(db, timeline.Search(**search)))
        return [row.item for row in page.rows]

    store = history.events
    values = {"job": "Größe", "at": NOON, "took": timedelta(seconds=1.5), "id": UUID(int=1)}
    values |= {"raw": b"\xff", "queue": Ref("acme.queue", KEY), "more": [None, {"a": 0.5}]}
    at = (TIME - 60) * 10**9 + 7
    failed = EventRecord("worker", STREAM, 1, at, "acme.job_failed", "error", values)
    gap = Gap("worker", STREAM, 2, 3, "the ring was full")
    at = (TIME - 30) * 10**9
    tick = EventRecord("worker", STREAM, 5, at, "acme.tick", "info", {"n": 5}, "sidecar")
    assert await find() == [tick, gap, failed]
    assert await find(text="JOB=größe") == await find(severity="error") == [gap, failed]
    assert store.subscription == "web-9faf0a0ce01fe680"
    assert store.positions == [(STREAM, "worker", "daemon", 6, False, 0)]

    store.add(later := tick._replace(seq=6, time_ns=TIME * 10**9), TIME * 10**9)
    assert await store.save([store.positions[0]._replace(next=7)])
    assert (store.stored, await find(limit=2)) == (4, [later, tick])


def test_agents_schemas_and_objects_are_remembered(history):
    fleet = history.fleet
    info = AgentInfo(
        name="worker",
        state=State.LOST,
        epoch=2,
        user="daemon",
        stream=STREAM,
        labels={"site": "ams"},
        host="example",
        pid=42,
        software="staysail 0.1",
        last_seen=NOON,
        uptime=9.5,
        backlog=3,
        schemas=("acme.job", "acme.queue", "acme.tick"),
    )
    classes, events = {"acme.queue": ["1"], "acme.job": ["2"]}, {"acme.tick": ["3"]}
    assert fleet.loaded_agents == [(info, TIME, classes, events, ["acme.job"])]
    age = Field("age", ValueType("timedelta"), "argument", required=True)
    purge = Method("purge", (age,), INT, "Drop.")
    schema = Schema("acme.queue", "1", "object", FIELDS, (purge,), doc="A queue.")
    assert fleet.loaded_schemas["daemon", "acme.queue", "1"][0] == schema
    (table,) = fleet.loaded_tables
    assert table[:4] == ("worker", "acme.queue", TIME, False)
    row = unpack_row(table.rows[identity_of(KEY)])
    assert row == ("1", KEY, KEY | {"handled": 108}, {"depth": "it raised"})


async def draw(history, field, start, end):
    series = series_id("worker", "acme.queue", identity_of(KEY))
    question = charts.Question("worker", series, field, start, end, 1, TIME)
    return await history.fleet.database.read(lambda db: charts.draw(db, question))


@pytest.mark.parametrize(("hours", "scale"), [(96, 1), (24, 2), (1, 3)])
async def test_each_resolution_is_drawn(history, hours, scale):
    start = TIME - hours * 3600
    depth, handled, wait = [(await draw(history, f, start, start + 45)).lines for f in FIELDS[1:]]
    assert depth == {"mean": [20 * scale], "min": [10 * scale], "max": [30 * scale]}
    assert handled == {"rate": [pytest.approx(0.8 * scale)]}
    assert (wait["mean"], wait["p50"]) == ([0.5 * scale], [1.0])


async def test_marks_are_drawn(history):
    marks = (await draw(history, FIELDS[1], TIME - 600, TIME - 1)).marks
    ago = [NOON - timedelta(seconds=n) for n in (300, 200, 100)]
    assert marks == [("restart", ago[0], ago[0]), ("no-broker", ago[1], ago[2])]
    assert ("lost", NOON, None) in (await draw(history, FIELDS[1], TIME, TIME + 1)).marks


def test_a_brokers_history_is_looked_for_in_the_same_folder(monkeypatch):
    monkeypatch.setenv("STAYSAIL_STATE_DIR", "/state")
    for brokers in (
        "amqp://a.example,amqps://b.example/v",
        "amqps://b.example/v,amqp://u:p@a.example",
    ):
        assert _default_history(brokers) == "/state/.web/755f5147d77be0d0"


def test_a_token_and_its_session_still_admit(monkeypatch):
    token = read_token(str(SAMPLES / "web-access-v1/token"))
    assert token == "only-a-sample-of-a-token"
    session = (SAMPLES / "web-access-v1/session").read_text().strip()
    monkeypatch.setattr("time.time", lambda: TIME)
    assert Access(token=token).is_session(session)
