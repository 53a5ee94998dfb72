"""Forms, charts, wording and contributed views, with no server."""

import math
import re
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from staysail._web import charts, display, forms, views
from staysail._web.model import Mark, Series
from staysail.console import Field, Record, ValueType
from staysail_plugins.condor import overview

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
NO_FLEET = SimpleNamespace(classes=list)


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def chart(values, marks=(), unit=""):
    times = [at(n + 0.5) for n in range(len(values))]
    span = {"start": NOON, "end": at(len(values)), "step": 60, "times": times}
    lines = {"mean": values}
    return charts.plot(Series(field="f", kind="gauge", unit=unit, lines=lines, marks=marks, **span))


def test_a_chart_breaks_at_a_hole_and_marks_what_happened():
    marks = [
        Mark("lost", at(2), at(3)),
        Mark("restart", at(3), at(3)),
        Mark("no-broker", at(4), None),
    ]
    drawn = chart([0, 5, None, 10, math.nan], marks)
    assert drawn.curve == "M10.0,100.0 30.0,50.0h0M70.0,0.0h0"
    bands = [("outage", 40, 20), ("restart", 60, 0), ("outage", 80, 20)]
    assert [band[:3] for band in drawn.bands] == bands
    assert [text for _, text in chart([3 << 20], unit="bytes").levels] == ["0", "1.5", "3"]


@pytest.mark.parametrize("values", [[None], [0], [-3, -1], [-1e299, 1e299], [5e-324], [math.inf]])
def test_any_values_stay_inside_the_plot(values):
    assert all(0 <= float(n) <= 100 for n in re.findall(r"[^M, h]+", chart(values).curve))


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (1536, "bytes", "1.5 KiB"),
        (2048, "MiB", "2 GiB"),
        (2048.0, "bytes/s", "2 KiB/s"),
        (3720, "s", "1h 2m"),
        (1234567, "jobs", "1,234,567 jobs"),
        (math.inf, "bytes", "inf bytes"),
        (True, "", "true"),
    ],
)
def test_values_are_shown_with_their_units(value, unit, text):
    assert display.show(value, unit) == text


def test_controls_that_would_disguise_a_name_are_shown():
    assert display.visible("a\u202eb\0\n") == "a\\u202eb\\x00\n"


def test_a_blank_keeps_the_default_and_text_can_be_emptied():
    text = ValueType("str")
    fields = [
        Field("needed", ValueType("int"), "argument", required=True),
        Field("kept", text, "argument"),
        Field("emptied", text, "property", required=True),
        Field("wait", ValueType("optional", ValueType("timedelta")), "argument"),
    ]
    typed = {"value:kept": "", "empty:emptied": "on", "value:wait": " 2m "}
    values = {"emptied": "", "wait": timedelta(minutes=2)}
    assert forms.read(fields, typed) == (values, {"needed": "this is required"})


def view(build):
    return views.View("v", lambda: SimpleNamespace(TITLE="V", SCHEMAS=["a.b"], build=build))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: sys.exit(3), "SystemExit"),
        (lambda _: "<b>", "Expected `array`"),
        (lambda _: [{"title": "t", "tones": {"a": 'x" onclick="'}}], "Invalid enum value"),
        (lambda _: [{"title": "t", "columns": ["a"], "rows": [[1, 2]]}], "each column"),
        (lambda _: [{"title": "t", "columns": ["a"], "rows": [[object()]]}], "object"),
    ],
)
async def test_a_broken_view_is_named(build, cause):
    with pytest.raises(views.ViewError, match=f"the view v failed.*{cause}"):
        await view(build).sections(NO_FLEET)


async def test_a_view_that_hangs_or_does_not_load_is_named(autojump_clock):
    release = threading.Event()
    with pytest.raises(views.ViewError, match="no answer"):
        await view(lambda _: release.wait()).sections(NO_FLEET)
    release.set()
    with pytest.raises(views.ViewError, match="did not load: ModuleNotFoundError"):
        await views.View("v", lambda: __import__("no_such_view")).sections(NO_FLEET)


def record(schema, name, agent="a", **values):
    return Record(agent=agent, schema=schema, version="1", key={"name": name}, values=values)


def test_the_condor_overview_counts_each_thing_once():
    given = [
        record("condor.slot", "s1", state="Claimed"),
        record("condor.slot", "s1", "pool-wide", state="Claimed"),
        record("condor.job_server", "mirrored", totals={"IDLE": 5, "HELD": 1}),
        record("condor.scheduler", "mirrored", state="running", total_idle_jobs=99),
        record("condor.scheduler", "mirrored", "pool-wide", state=None),
        record("condor.scheduler", "remote", state="dead", total_idle_jobs=2),
    ]
    objects = {name: [each for each in given if each.schema == name] for name in overview.SCHEMAS}
    slots, jobs, _, daemons = overview.build(objects)
    assert slots["counts"] == {"Claimed": 1}
    assert jobs["counts"] == {"running": 0, "idle": 7, "held": 1}
    assert [row[2] for row in daemons["rows"]] == ["dead", "running"]


def test_a_fresh_ad_beats_a_stale_mirror():
    mirror = record("condor.job_server", "s", totals={"RUNNING": 999})
    objects = {name: [] for name in overview.SCHEMAS}
    objects["condor.job_server"] = [SimpleNamespace(**vars(mirror), stale=True)]
    objects["condor.scheduler"] = [record("condor.scheduler", "s", total_running_jobs=7)]
    assert overview.build(objects)[1]["counts"]["running"] == 7


def test_the_manuals_view_works():
    manual = (Path(__file__).parents[2] / "docs/web.md").read_text()
    module = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], module)
    queues = [record("acme.queue", name, depth=n) for name, n in (("a", 0), ("b", 9))]
    counts, table = view(module["build"])._make({"acme.queue": queues})
    assert (counts.counts, table.rows[0]) == ({"busy": 1, "empty": 1}, [queues[1], "a", 9])
