"""Liveness, at-most-once and back-off, with time given by hand."""

from random import Random

import pytest

from staysail._errors import ProtocolError
from staysail._protocol import ledger
from staysail._protocol.backoff import Backoff
from staysail._protocol.directory import Directory
from staysail._protocol.ledger import Admission, Ledger
from staysail._protocol.messages import Heartbeat


def beat(stream="a", clock=0.0, **fields):
    return Heartbeat("worker", stream, clock, 0, 5.0, **fields)


def states(directory, now):
    return [directory.state(run, now) for run in directory.runs("worker", now)]


@pytest.fixture
def directory():
    made = Directory()
    made.connected(0)
    made.hear(beat(), "w", 0)
    return made


def test_silence_means_lost_only_if_the_console_can_hear_itself(directory):
    assert states(directory, 15) == ["alive"]
    assert states(directory, 16) == ["unknown"]
    directory.echoed(15)
    assert states(directory, 16) == ["lost"]


def test_after_its_own_outage_a_console_gives_agents_time_to_return(directory):
    directory.disconnected()
    assert states(directory, 1) == ["unknown"]
    directory.connected(100)
    directory.echoed(110)
    assert states(directory, 110) == ["unknown"]
    directory.echoed(115)
    assert states(directory, 116) == ["lost"]


def test_a_late_heartbeat_does_not_undo_a_goodbye(directory):
    directory.hear(beat(clock=2, goodbye=True), "w", 2)
    directory.hear(beat(clock=1), "w", 3)
    assert states(directory, 3) == ["stopped"]


def test_a_restart_after_a_crash_is_no_conflict_but_two_live_runs_are(directory):
    assert [run.stream for run in directory.hear(beat("b", 0.1), "w", 2)] == ["a"]
    assert (states(directory, 2), directory.conflict("worker", 2)) == (["alive"], "")
    directory.hear(beat("a", 2.1), "w", 2.1)
    assert "2 live agents have this name" in directory.conflict("worker", 3)


@pytest.mark.parametrize(("when", "disputed"), [(1, True), (10, False)])
def test_a_second_user_is_dropped_and_disputes_only_a_fresh_name(directory, when, disputed):
    with pytest.raises(ProtocolError, match="user eve sends messages as worker"):
        directory.hear(beat("b"), "eve", when)
    assert [run.stream for run in directory.runs("worker", when)] == ["a"]
    assert bool(directory.conflict("worker", when)) is disputed


def test_a_delayed_heartbeat_does_not_set_the_agents_clock_back(directory):
    directory.hear(beat(clock=5), "w", 14)
    assert directory.runs("worker", 14)[0].clock(14) == 14


def test_a_request_is_new_once_and_is_ignored_rather_than_forgotten():
    book, request = Ledger(), ("ops", "console", "1")
    assert book.admit(request, 10, 0) is Admission.NEW
    assert (book.admit(request, 10, 1), book.answer(request)) == (Admission.REPEAT, None)
    book.record(request, b"done")
    assert (book.admit(request, 10, 69), book.answer(request)) == (Admission.REPEAT, b"done")
    assert (book.admit(request, 10, 71), book.answer(request)) == (Admission.IGNORED, None)


def test_old_answers_give_way_and_their_ids_stay():
    book, requests = Ledger(), [("ops", "console", str(n)) for n in range(3)]
    for request in requests:
        book.admit(request, 10, 0)
        book.record(request, bytes(ledger.MAX_ANSWER_BYTES // 2))
    assert [book.answer(request) is None for request in requests] == [True, False, False]
    assert book.admit(requests[0], 10, 0) is Admission.REPEAT


def test_back_off_has_full_jitter_under_a_ten_second_cap():
    backoff = Backoff(Random(1))
    delays = [backoff.delay() for _ in range(2000)][10:]
    assert {int(delay) for delay in delays} == set(range(10))


def test_only_a_connection_that_lasted_resets_the_back_off():
    backoff = Backoff(Random(1))
    assert max(backoff.delay(lasted=0.1) for _ in range(50)) > 9
    assert max(backoff.delay(lasted=60) for _ in range(50)) <= 0.25


def test_a_full_directory_forgets_the_longest_gone_and_never_the_living(directory, monkeypatch):
    monkeypatch.setattr("staysail._protocol.directory.MAX_AGENTS", 3)
    for now, name in enumerate(("old", "recent"), 1):
        directory.hear(beat(goodbye=True)._replace(agent=name), "w", now)
    directory.hear(beat()._replace(agent="new"), "w", 3)
    assert sorted(directory.names()) == ["new", "recent", "worker"]
