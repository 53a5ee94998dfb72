"""``events``."""

import signal
from datetime import UTC, datetime, timedelta

from support.acme import JobFailed, Tick
from support.waiting import PATIENCE


def emit(agent, *numbers):
    assert all(agent.emit(Tick(n=number)) for number in numbers)
    assert agent.flush(PATIENCE)


def ticks(command):
    return [each["values"]["n"] for each in command.records if "values" in each]


def test_events_are_followed_from_now_or_from_the_start(cli, site):
    agent, other = site.agent("w1"), site.agent("db")
    agent.emit(JobFailed(job="7.0"))
    emit(agent, 1, 2)
    past = cli("events", "--json", "--from-start", "--agent", "w*", "--count", 2)
    live = cli("events", "--json", "--agent", "w1", "--schema", "*.tick")
    quiet = cli("events", "--agent", "nobody", "--count", 1, "--timeout", 2)
    first, second = past.ends(0).records
    assert abs(datetime.fromisoformat(first.pop("time")) - datetime.now(UTC)) < timedelta(minutes=5)
    assert first == {
        "agent": "w1",
        "stream": second["stream"],
        "seq": 1,
        "schema": "acme.job_failed",
        "severity": "error",
        "values": {"job": "7.0"},
    }
    live.await_text("ready")
    emit(other, 99)
    agent.emit(JobFailed(job="8.0"))
    emit(agent, 3)
    assert ticks(live.await_text('"n": 3').signal(signal.SIGINT).ends(0)) == [3]
    assert quiet.ends(3).out == ""


def test_a_subscription_resumes_after_the_last_event_that_it_printed(cli, site):
    agent = site.agent()
    emit(agent, 1, 2, 3)
    named = "events", "--json", "--subscription", "audit"
    assert ticks(cli(*named, "--from-start", "--count", 2).ends(0)) == [1, 2]
    emit(agent, 4)
    assert ticks(cli(*named, "--count", 2).ends(0)) == [3, 4]


def test_a_dropped_event_is_a_gap_and_exits_1(cli, site):
    agent = site.agent()
    emit(agent, 1)
    assert not agent.emit(JobFailed(job="x" * 2**21))
    emit(agent, 3)
    scripted, plain = (
        cli("events", "--from-start", "--count", 2, *flags) for flags in (["--json"], [])
    )
    assert ticks(scripted.ends(1, "in 1 gap")) == [1, 3]
    assert (scripted.records[1]["agent"], scripted.records[1]["gap"]["count"]) == ("worker", 1)
    plain.ends(1, "GAP worker: 1 missing from #2")


def test_stopping_while_cut_off_is_not_success(cli, site):
    command = cli("events").await_text("no matching agent is there yet")
    site.broker.kill()
    command.await_text("retry").signal(signal.SIGTERM).ends(3, "there may be more")
