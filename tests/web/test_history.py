"""Stored events: kept through crashes and full disks, found again, and bounded."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from staysail import ConfigError, InvalidValueError
from staysail._web.history import timeline
from staysail._web.history.folder import open_history
from staysail._web.history.records import HistoryError, moment
from staysail._web.history.timeline import Search
from staysail.console import EventRecord, Gap
from support.acme import Tick
from support.observatory import observe, soon
from support.waiting import eventually

SEVERITIES = ["debug", "info", "warning", "critical"]


def opened(folder):
    return open_history(str(folder / "history"), 86400, 10**9)


async def find(history, **search):
    return await history.events.database.read(lambda db: timeline.find(db, Search(**search)))


async def find_all(history, **search):
    page = await find(history, **search)
    rows = page.rows
    while page.older:
        page = await find(history, **search, before=page.older)
        rows += page.rows
    return [row.item for row in rows]


def event(seq, **fields):
    made = EventRecord("worker", "s", seq, seq * 10**9, "acme.tick", "info", {"n": seq})
    return made._replace(**fields)


async def store(history, items, now=None):
    for item in items:
        history.events.add(item, now or time.time_ns())
    assert await history.events.save([])


def stored_ticks(folder):
    uri = f"file:{folder}/history/events.sqlite?mode=ro"
    with (
        contextlib.suppress(sqlite3.OperationalError),
        contextlib.closing(sqlite3.connect(uri, uri=True)) as db,
    ):
        return db.execute("SELECT count(*) FROM events WHERE schema = 'acme.tick'").fetchone()[0]
    return 0


async def test_kill_9_loses_and_repeats_nothing(site, tmp_path):
    agent, emitted = site.agent(), 0
    command = [sys.executable, "-m", "support.observatory", site.broker.url, tmp_path / "history"]

    def emit_until_stored(wanted):
        nonlocal emitted
        for _ in range(25):
            assert agent.emit(Tick(n=emitted))
            emitted += 1
        return stored_ticks(tmp_path) > wanted

    for _ in range(2):
        with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as server:
            try:
                wanted = emitted + 200
                eventually(lambda: emit_until_stored(wanted))  # noqa: B023
                emit_until_stored(0)
            finally:
                server.kill()
    # Only the broker's queue can give the rest now, so nothing unstored was acknowledged.
    emit_until_stored(0)
    assert agent.flush(40)
    agent.close()
    assert stored_ticks(tmp_path) < emitted
    async with observe(site.broker, tmp_path) as seen:
        await soon(lambda: stored_ticks(tmp_path) >= emitted)
    async with opened(tmp_path) as history:
        items = await find_all(history, schema="acme.tick", limit=1000)
    assert seen.history.events.gaps == 0
    assert [item.values["n"] for item in items] == list(range(emitted))[::-1]


@pytest.mark.logs_errors
async def test_a_full_disk_is_named_and_loses_nothing(hub_site, tmp_path):
    agent = hub_site.agent()

    async def set_room(seen, pages):
        await seen.history.events.database.write(
            lambda db: db.execute(f"PRAGMA max_page_count = {pages}").fetchall()
        )

    async def fill(seen, numbers):
        await set_room(seen, 1)
        for number in numbers:
            agent.emit(Tick(n=number))
        [problem] = await soon(lambda: seen.status.problems)
        assert "events.sqlite: database or disk is full" in problem

    async with observe(hub_site.broker, tmp_path) as seen:
        await fill(seen, range(500))
        await set_room(seen, 10**6)
        await soon(lambda: stored_ticks(tmp_path) == 500 and not seen.status.problems)
        await fill(seen, range(500, 1000))
        assert agent.flush(40)
        agent.close()
    async with observe(hub_site.broker, tmp_path) as seen:
        await soon(lambda: stored_ticks(tmp_path) >= 1000)
        page = await seen.events(schema="acme.tick", limit=1000)
        assert [row.item.values["n"] for row in page.rows] == list(range(1000))[::-1]
        assert page.older == ""


async def test_every_filter_pages_through_just_what_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "STRETCH", 40)
    rng = random.Random(1)
    items = [
        event(
            seq,
            agent=rng.choice(["a1", "a2", "b"]),
            schema=rng.choice(["acme.x", "acme.y", "other"]),
            severity=rng.choice(SEVERITIES),
            time_ns=rng.randrange(50) * 10**9,
            values={"note": rng.choice(["Größe 100%", "plain", "plain", "nul\0after"])},
        )
        for seq in range(200)
    ]
    newest = sorted(items, key=lambda item: (item.time_ns, item.seq), reverse=True)
    filters = [
        ({"agent": "a1"}, lambda e: e.agent == "a1"),
        ({"agent": "[!b]*"}, lambda e: e.agent != "b"),
        ({"schema": "other"}, lambda e: e.schema == "other"),
        ({"schema": "acme.*"}, lambda e: e.schema != "other"),
        ({"severity": "notice"}, lambda e: e.severity in SEVERITIES[2:]),
        ({"severity": "info"}, lambda e: e.severity != "debug"),
        ({"text": "GRÖSSE 100%"}, lambda e: "%" in e.values["note"]),
        ({"text": "' OR 1 --"}, lambda e: False),
        ({"start": moment(10), "end": moment(20)}, lambda e: 10 <= e.time_ns / 10**9 <= 20),
    ]
    async with opened(tmp_path) as history:
        await store(history, items)
        for turn in range(30):
            monkeypatch.setattr(timeline, "SEARCH_SECONDS", turn % 2 * 60)
            (one, first), (two, second) = rng.sample(filters, 2)
            if one.keys() != two.keys():
                expected = [item for item in newest if first(item) and second(item)]
                assert await find_all(history, **one, **two, limit=17) == expected
        monkeypatch.setattr(timeline, "SEARCH_SECONDS", 0)
        unfinished = await find(history, text="nowhere")
        assert unfinished.rows == [] and unfinished.older and unfinished.searched_to
        for bad in ({"before": "1 OR 1"}, {"severity": "loud"}, {"limit": 0}, {"text": "x" * 999}):
            with pytest.raises(InvalidValueError):
                await find(history, **bad)


async def test_a_gap_is_a_row_in_its_place_and_a_wild_clock_stays_off_the_top(tmp_path):
    gap, ahead = Gap("worker", "s", 2, 3, "the ring was full"), event(6, time_ns=2**63 - 1)
    async with opened(tmp_path) as history:
        await store(history, [event(1), gap, event(5), ahead], now=100 * 10**9)
        await store(history, [event(200)])
        assert await find_all(history) == [event(200), ahead, event(5), gap, event(1)]
        assert await find_all(history, schema="other", severity="error") == [gap]
        assert await find_all(history, agent="other") == []
        assert (history.events.recorded, history.events.gaps, history.events.lost) == (4, 1, 3)


async def test_the_oldest_go_for_age_and_for_size(tmp_path):
    async with opened(tmp_path) as history:
        events = history.events
        await store(history, map(event, range(100)), now=1000 * 10**9)
        await store(history, [event(seq, values={"x": "y" * 500}) for seq in range(100, 3000)])
        await events.trim(3600, 10**9, time.time())
        assert (events.stored, events.evicted) == (2900, 100)
        await events.trim(3600, 10**6, time.time())
        kept = [item.seq for item in await find_all(history, limit=1000)]
        assert kept == list(range(3000 - events.stored, 3000))[::-1] and len(kept) > 400
    assert os.path.getsize(tmp_path / "history/events.sqlite") < 1.05 * 10**6


@pytest.mark.parametrize("name", ["events.sqlite", "fleet.sqlite"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("user_version = 2", "has format 2"),
        ("application_id = 7", "is another program's"),
        (None, "is damaged"),
    ],
)
async def test_a_file_that_is_not_ours_to_read_is_refused_intact(tmp_path, name, change, cause):
    async with opened(tmp_path):
        path = tmp_path / "history" / name
    assert path.stat().st_mode & 0o777 == 0o600
    if change:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA {change}")
    else:
        path.write_bytes(b"not a database" * 500)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=f"{name} {cause}"):
        async with opened(tmp_path):
            pass
    assert path.read_bytes() == before


@pytest.mark.logs_errors
async def test_damage_that_a_query_finds_is_named(tmp_path):
    async with opened(tmp_path) as history:
        await store(history, map(event, range(3000)))
    with (tmp_path / "history/events.sqlite").open("r+b") as file:
        file.seek(40 * 4096)
        file.write(b"\xff" * 8 * 4096)
    async with opened(tmp_path) as history:
        with pytest.raises(HistoryError, match=r"events\.sqlite is damaged"):
            await find_all(history, limit=1000)
        assert "is damaged" in history.problems()[0]


async def test_a_second_server_on_one_folder_is_refused(tmp_path):
    async with opened(tmp_path):
        with pytest.raises(ConfigError, match="another staysail web"):
            async with opened(tmp_path):
                pass
