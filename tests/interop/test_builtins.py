"""What every Python host gets: statistics, stacks, log levels, log events, watchdogs, findings."""

import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import staysail
from support.acme import Queue
from support.daemons import Daemon
from support.waiting import PATIENCE, eventually, take


def events_of(console, schema, count):
    with console.events(schema=schema, from_start=True) as events:
        return take(events, count)


def findings(console):
    return [record.values for record in console.get("staysail.finding").items]


def test_the_process_object_agrees_with_the_system(hub_site):
    with Daemon(hub_site.broker.url) as daemon:
        daemon.do("agent.flush(40)")
        (record,) = hub_site.console().get("staysail.process").items
        values, actual = record.values, psutil.Process(daemon.process.pid)
        assert not record.errors
        assert values["pid"] == actual.pid
        assert values["memory"] == pytest.approx(actual.memory_info().rss, rel=0.2)
        assert values["cpu"] == pytest.approx(sum(actual.cpu_times()[:2]), abs=0.2)
        assert values["descriptors"] == pytest.approx(actual.num_fds(), abs=3)
        assert values["threads"] == pytest.approx(actual.num_threads(), abs=3)
        assert 0 < values["uptime"].total_seconds() < 2 * PATIENCE


def test_stacks_are_dumped_even_when_the_hosts_dispatcher_is_stuck(hub_site):
    hub_site.agent(dispatcher=queue.Queue().put, workers=1).add(Queue(name="inbox"))
    stacks = hub_site.console().call("worker", "staysail.process", "stacks")
    assert "staysail-agent" in stacks
    here = test_stacks_are_dumped_even_when_the_hosts_dispatcher_is_stuck.__name__
    assert any(line.endswith(f" in {here}") for line in stacks[threading.current_thread().name])


def test_a_log_level_is_changed_and_a_misspelt_logger_is_not_made(hub_site):
    hub_site.agent()
    console, logger = hub_site.console(), logging.getLogger("acme.levels")

    def change(**arguments):
        return console.call("worker", "staysail.process", "set_log_level", arguments)

    assert change(logger="acme.levels", level="debug") == "notset"
    assert change(logger="acme.levels", level="25") == "debug"
    assert logger.level == 25
    with pytest.raises(staysail.FailedError, match=r"no logger 'acme\.levles'"):
        change(logger="acme.levles", level="info")
    with pytest.raises(staysail.FailedError, match="'loud' is not a level"):
        change(logger="acme.levels", level="loud")
    assert logger.level == 25


def test_log_records_become_events_with_their_level(hub_site):
    logger = logging.Logger("acme.jobs")  # noqa: LOG001  (outside the shared tree)
    logger.addHandler(staysail.LogHandler(hub_site.agent(), logging.INFO))
    logger.debug("too quiet")
    logger.info("job %s done", 7)
    logger.warning("%d", "not a number")
    try:
        raise KeyError("gone")
    except KeyError:
        logger.exception("x" * 2_000_000)

    done, unformatted, failed = events_of(hub_site.console(), "staysail.log", 3)
    assert [each.severity for each in (done, unformatted, failed)] == ["info", "warning", "error"]
    assert (done.values["logger"], done.values["message"]) == ("acme.jobs", "job 7 done")
    assert done.values["origin"].startswith(f"{__file__}:")
    assert unformatted.values["message"] == "'%d' could not be formatted: TypeError"
    assert "characters left out" in failed.values["message"]
    assert failed.values["exception"].endswith("KeyError: 'gone'\n")


def test_a_message_with_a_broken_repr_does_not_raise_in_the_host(staysail_agent):
    class Broken:
        def __repr__(self):
            raise ValueError

    staysail.LogHandler(staysail_agent).handle(
        logging.LogRecord("a", 30, "", 1, Broken(), (), None)
    )
    (event,) = staysail_agent.events("staysail.log")
    assert event.values["message"].endswith("Broken'> could not be formatted: ValueError")


def test_a_watchdogs_bad_name_is_refused_before_a_stall_needs_it(staysail_agent):
    with pytest.raises(staysail.InvalidValueError, match="name is text, not int"):
        staysail_agent.watchdog(1, name=5)


def test_an_unknown_severity_drops_the_event_and_does_not_raise(hub_site):
    class Ping(staysail.Event, schema="acme.ping"):
        pass

    assert not hub_site.agent().emit(Ping(), severity="loud")


def test_a_stalled_loop_is_reported_once_with_its_stack_and_then_cleared(hub_site):
    agent, console = hub_site.agent(), hub_site.console()
    freed, ended = threading.Event(), threading.Event()

    def wait_for_the_database():
        freed.wait(PATIENCE)

    def loop():
        with agent.watchdog(0.2) as dog:
            wait_for_the_database()
            while not ended.wait(0.005):
                dog.pet()

    thread = threading.Thread(target=loop, name="jobs")
    thread.start()
    try:
        (found,) = eventually(lambda: findings(console))
        freed.set()
        eventually(lambda: not findings(console))
    finally:
        freed.set()
        ended.set()
        thread.join()
    assert (found["code"], found["subject"]) == ("stalled-loop", "jobs")
    stall, raised, cleared = events_of(console, "staysail.*", 3)
    assert (stall.schema, stall.values["thread"]) == ("staysail.stall", "jobs")
    assert any(line.endswith(".wait_for_the_database") for line in stall.values["stack"])
    assert stall.values["seconds"] >= 0.2
    assert (raised.schema, cleared.schema) == (
        "staysail.finding_raised",
        "staysail.finding_cleared",
    )


def test_a_call_that_holds_the_gil_is_reported_afterwards(hub_site):
    with Daemon(hub_site.broker.url) as daemon:
        daemon.do(
            "import ctypes; dog = agent.watchdog(1); sys.setswitchinterval(30)\n"
            "ctypes.PyDLL(None).sleep(2); dog.pet(); sys.setswitchinterval(0.005)"
        )
        (stall,) = events_of(hub_site.console(), "staysail.stall", 1)
    assert stall.values["seconds"] >= 2
    assert "the GIL is held" in stall.values["stack"][0]


def test_a_finding_is_raised_once_updated_and_cleared(hub_site):
    agent, console = hub_site.agent(), hub_site.console()
    about = {"subject": "/var", "severity": "critical", "advice": "Delete something."}
    assert agent.raise_finding("full-disk", "99% full", evidence=["df says so"], **about)
    assert not agent.raise_finding("full-disk", "100% full", evidence="a\nb", **about)
    (found,) = findings(console)
    assert (found["summary"], found["evidence"]) == ("100% full", ["a", "b"])
    assert not agent.clear_finding("full-disk")
    assert agent.clear_finding("full-disk", subject="/var")
    assert findings(console) == []

    raised, cleared = events_of(console, "staysail.finding_*", 2)
    assert (raised.severity, raised.values["summary"]) == ("critical", "99% full")
    assert (cleared.schema, cleared.values["since"]) == ("staysail.finding_cleared", found["since"])
    with pytest.raises(staysail.InvalidValueError, match="lower-case words"):
        agent.raise_finding("Full Disk", "")


def test_status_shows_open_findings_with_no_broker_however_many_there_are():
    def saved():
        command = [sys.executable, "-m", "staysail", "status", "--json"]
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
        return {each["code"]: each for each in report["findings"]}

    with Daemon() as daemon:
        daemon.do(
            "for n in range(500): agent.raise_finding('noise', 'é' * 900, subject=str(n))\n"
            "agent.raise_finding('full-disk', 'full', severity='error', evidence=['df'])"
        )
        eventually(lambda: "full-disk" in saved())
        os.kill(daemon.process.pid, signal.SIGKILL)
        daemon.process.wait()
        found = saved()
    assert (found["full-disk"]["severity"], found["full-disk"]["evidence"]) == ("error", ["df"])
    assert {"more-findings", "unclean-exit", "noise"} < found.keys()
