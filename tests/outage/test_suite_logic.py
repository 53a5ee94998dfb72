"""The outage suite's plans, verdicts and reports, with no process."""

import signal
from xml.etree import ElementTree

import pytest

from staysail._outage import reports
from staysail._outage.plans import SCENARIOS, START, STOP, plan_round
from staysail._outage.verdicts import Failure, Result, judge_output, judge_status
from staysail._outage.witness import Tally
from staysail.console import EventRecord, Gap


def test_each_pass_plays_every_scenario_in_a_new_order():
    names = [plan_round(7, n).scenario for n in range(1, 2 * len(SCENARIOS) + 1)]
    first, second = names[: len(SCENARIOS)], names[len(SCENARIOS) :]
    assert sorted(first) == sorted(second) == sorted(SCENARIOS)
    assert first != second


def test_a_round_is_the_same_whichever_others_are_played():
    for number in range(1, 100):
        plan = plan_round(7, number)
        assert plan_round(7, number, [plan.scenario]) == plan
    assert len({tuple(plan_round(seed, 1, ["frozen"]).steps) for seed in range(10)}) == 10


def test_every_plan_starts_once_stops_last_and_lifts_only_what_it_imposed():
    for number in range(1, 2000):
        steps, in_force = plan_round(3, number).steps, set()
        assert (steps.count(START), steps.index(STOP)) == (1, len(steps) - 1)
        for step in steps:
            if step.verb == "impose":
                assert step.what not in in_force
                in_force.add(step.what)
            elif step.verb == "lift":
                in_force.remove(step.what)
            elif step.verb == "recover":
                assert not in_force


@pytest.mark.parametrize(
    ("status", "expected", "code"),
    [
        (0, (), None),
        (-15, (), None),
        (143, (), None),
        (1, (), "status"),
        (-11, (), "crash"),
        (134, (), "crash"),
        (-9, (), "crash"),
        (42, (42,), None),
        (0, (42,), "status"),
        (-15, (0,), "status"),
        (-15, (143,), None),
    ],
)
def test_statuses(status, expected, code):
    failure = judge_status(status, signal.SIGTERM, expected)
    assert (failure and failure.code) == code


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        (b"12:00 ERROR Traceback (most recent call last):", True),
        (b"panic: close of closed channel", True),
        (b"\tat com.acme.Main.run(Main.java:12)", True),
        (b"    at Socket.emit (/srv/app.js:3:9)", True),
        (b"thread 'main' panicked at src/main.rs:2:5:", True),
        (b"terminate called without an active exception", True),
        (b"Stack dump for process 12 at timestamp 1", True),
        (b"error: connection refused at 12:00; no need to panic: retrying \xff", False),
    ],
)
def test_tracebacks_of_many_languages(tmp_path, line, fails):
    (tmp_path / "log").write_bytes(b"x" * 200_000 + b"\n" + line)
    assert bool(judge_output(tmp_path / "log")) == fails


def tally_of(*items):
    tally = Tally()
    for item in items:
        if isinstance(item, int):
            tally.add(EventRecord("a", "s", item, 0, "x.y", "info", {}))
        else:
            tally.add(Gap("a", "s", *item, "why"))
    return tally


def test_numbers_that_never_arrive_are_missing_even_with_no_gap():
    tally = tally_of(1, 2, 4)
    assert not tally.is_settled({"s": 6})
    assert tally.judge("s", 6, killed=True).message.endswith(": 3, 5-6; no gap was declared")


def test_a_gap_ends_the_wait_and_fails_unless_an_earlier_subscription_had_the_events():
    assert tally_of(1, (2, 2), 4).is_settled({"s": 4})
    assert "2 of the 4 events" in tally_of(1, (2, 2), 4).judge("s", 4, killed=False).message
    assert tally_of(1, 2, 3, (1, 2), 3, 4).judge("s", 4, killed=False) is None


def test_a_gap_of_unknown_size_passes_only_after_a_kill_and_if_the_journal_agrees():
    tally = tally_of(1, 2, (3, None))
    assert tally.judge("s", 2, killed=True) is None
    assert "unknown size" in tally.judge("s", 2, killed=False).message
    assert "1 of the 3 events" in tally.judge("s", 3, killed=True).message


def test_junit_keeps_any_output_as_text():
    nasty = "<b>&\x00\x1b[31m\udcff\uffff]]>"
    results = [
        Result(1, "frozen", [], [Failure("hang", nasty)], output=[nasty]),
        Result(2, "steady", [], exit_seconds=0.1),
    ]
    summary = reports.summarise(results, 5, "interrupted")
    suite = ElementTree.fromstring(reports.junit(results, summary))[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suite.find("testcase/failure").get("type") == "hang"
    assert suite.find("testcase/system-out").text.startswith("<b>&")


def test_percentiles_are_by_nearest_rank():
    assert [reports.percentile(range(1, 201), p) for p in (50, 99, 100)] == [100, 198, 200]
