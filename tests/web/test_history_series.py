"""Samples, from readings to the points of a chart, on made-up time."""

import random

import pytest

from staysail import InvalidValueError
from staysail._web.history import charts, tiers
from staysail._web.history.folder import open_history
from staysail._web.history.samples import Sample, compare, series_id, spread_of
from staysail.console import Field, ValueType

ROLES = {"level": "gauge", "done": "counter", "wait": "histogram"}
DAY = 86400
T0 = 20_000 * DAY


@pytest.fixture
async def fleet(tmp_path):
    async with open_history(str(tmp_path), DAY, 10**9) as history:
        yield history.fleet


async def record(fleet, readings, key=b""):
    """``readings`` maps seconds to values."""
    then, old, rows = min(readings), {}, []
    for at, values in readings.items():
        whole = not old or at // DAY != then // DAY
        if any(changes := compare(ROLES, old, values, whole=whole)):
            rows.append(
                tiers.row_of(series_id("a", "s", key), Sample(T0 + then, T0 + at, *changes))
            )
        then, old = at, values
    fleet.add_samples(rows)
    await fleet.flush()
    return len(rows)


async def draw(fleet, name, start, end, points, key=b""):
    field = Field(name, ValueType("any"), ROLES[name])
    series = series_id("a", "s", key)
    question = charts.Question("a", series, field, T0 + start, T0 + end, points, T0 + end)
    return (await fleet.database.read(lambda db: charts.draw(db, question))).lines


async def test_a_counter_is_a_rate_through_rests_and_resets(fleet):
    counts = {10: 500, 20: 520, 30: 520, 40: 520, 50: 30, 60: 40}
    assert await record(fleet, {at: {"done": n} for at, n in counts.items()}) == 4
    assert await draw(fleet, "done", 0, 60, 6) == {"rate": [None, 2, 0, 0, 3, 1]}


async def test_an_outage_is_a_hole_and_what_accrued_in_it_is_no_spike(fleet):
    fleet.mark("a", "lost", T0 + 10, T0 + 40)
    fleet.mark("other", "lost", T0, T0 + 50)
    await record(fleet, {at: {"done": at * 2, "level": 5} for at in (0, 10, 50)})
    assert await draw(fleet, "done", 0, 50, 5) == {"rate": [2, None, None, None, 2]}
    assert (await draw(fleet, "level", 0, 50, 5))["mean"] == [5, None, None, None, 5]


async def test_a_level_holds_until_it_changes_or_is_no_number(fleet):
    values = {0: 1, 15: 3, 20: "text", 30: 4, 40: float("inf")}
    await record(fleet, {at: {"level": value} for at, value in values.items()})
    lines = await draw(fleet, "level", 0, 50, 5)
    assert (lines["mean"], lines["max"]) == ([1, 2, None, 4, None], [1, 3, None, 4, None])


async def test_a_histogram_shows_what_was_observed_in_each_step(fleet):
    readings = {0: (900, [0, 0, 9]), 10: (1000, [50, 50, 9]), 20: (1000, [50, 50, 9])}
    readings[30] = 50, [0, 0, 1]
    spreads = {at: {"sum": s, "bounds": [1, 3], "counts": c} for at, (s, c) in readings.items()}
    await record(fleet, {at: {"wait": spread} for at, spread in spreads.items()})
    lines = await draw(fleet, "wait", 0, 30, 3)
    assert (lines["mean"], lines["p50"]) == ([1, None, 50], [1, None, 3])
    assert lines["p95"][0] == pytest.approx(2.8)


@pytest.mark.parametrize(
    "change",
    [
        {"sum": "1"},
        {"bounds": [2, 1]},
        {"bounds": [1, []]},
        {"counts": [1]},
        {"counts": [1, -1, 0]},
    ],
)
def test_a_misshapen_histogram_is_no_histogram(change):
    sound = {"sum": 1, "bounds": [1, 2], "counts": [1, 0, 0]}
    assert spread_of(sound) and not spread_of(sound | change)


async def test_downsampling_keeps_totals_peaks_and_old_levels(fleet, monkeypatch):
    monkeypatch.setattr(tiers, "_SERIES_AT_ONCE", 1)
    rng, done, readings = random.Random(2), 0, {}
    for at in range(0, 7200, 60):
        done += rng.randrange(9) * bool(at)
        readings[at] = {"done": done, "level": 99 if at == 4020 else rng.randrange(5)}
    mean = sum(values["level"] for values in readings.values()) / len(readings)
    for key in (b"", b"1", b"2"):
        await record(fleet, readings, key)
    await record(fleet, {0: {"level": 7}}, b"still")

    async def rows():
        return await fleet.database.read(lambda db: db.execute("SELECT * FROM samples").fetchall())

    for later, finest in ((2500, 0), (8000, 0), (DAY, 1), (4 * DAY, 2)):
        await fleet.trim(30 * DAY, 10**9, T0 + later)
        assert min(row[0] for row in await rows()) == finest
        for key in (b"", b"1", b"2"):
            [rate] = (await draw(fleet, "done", 0, 7200, 1, key))["rate"]
            assert rate * 7200 == pytest.approx(done)
            level = await draw(fleet, "level", 0, 7200, 1, key)
            assert (level["max"], level["mean"]) == ([99], [pytest.approx(mean)])
        assert (await draw(fleet, "level", 50_000, 50_060, 1, b"still"))["mean"] == [7]
    assert len(await rows()) == 7
    await fleet.trim(30 * DAY, 10**9, T0 + 32 * DAY)
    assert await rows() == []


async def test_samples_give_way_to_the_size_limit_oldest_first(fleet):
    for key in range(60):
        await record(fleet, {at: {"level": at} for at in range(0, 1800, 15)}, bytes([key]))
    assert fleet.database.size > 250_000
    await fleet.trim(DAY, 150_000, T0 + 1800)
    assert fleet.database.size <= 150_000
    assert (await draw(fleet, "level", 1785, 1800, 1, b"\0"))["mean"] == [1785]
    assert not fleet.crowded
    await fleet.trim(DAY, 1000, T0 + 1800)
    assert fleet.crowded


@pytest.mark.parametrize("span", [(5, 5, 10), (0, 5, 0), (0, 5, 1001), (-2 * T0, 0, 10)])
async def test_a_bad_range_is_refused(fleet, span):
    with pytest.raises(InvalidValueError):
        await draw(fleet, "level", *span)
