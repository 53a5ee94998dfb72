"""What commands keep in the state folder and on the broker, and what the outage suite writes."""

import json
import shutil
import stat
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest

from staysail import ConfigError
from staysail._amqp.url import parse_brokers
from staysail._cli.roster import Roster
from staysail._journal.formats import write_label
from staysail._outage import reports
from staysail._outage.verdicts import Failure, Result
from staysail.console import AgentInfo, State
from staysail.console._cursors import CursorFile, durable_queue

SAMPLES = Path(__file__).with_name("samples")
#: Never dialled. The files' names come from it, so finding them is a part of each format.
BROKERS = parse_brokers("amqp://ops@broker.example/fleet")
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
ROUNDS = [
    Result(1, "steady", ["start the daemon"], [], ["a note"], 0, 0.05, 12, 1.25, ["ready"]),
    Result(
        round=2,
        scenario="frozen",
        steps=["start the daemon", "begin broker-freeze", "stop the daemon"],
        failures=[Failure("hang", "it was still running 5 s after SIGTERM")],
        seconds=6.5,
        output=["closing"],
        artefacts="kept/round-2-frozen",
        replay="staysail outage --seed 7 --round 2 --scenario frozen -- ./daemon",
    ),
]


def state_from(sample, folder):
    shutil.copytree(SAMPLES / sample, folder, dirs_exist_ok=True)
    (file,) = (path for path in folder.rglob("*") if path.is_file())
    return file


def test_a_roster_of_format_1_is_read(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("STAYSAIL_STATE_DIR", str(tmp_path))
    state_from("roster-v1", tmp_path)
    assert Roster(BROKERS).load() == [
        AgentInfo(name="db#2", state=State.LOST, last_seen=NOON),
        AgentInfo(
            name="worker@ams1",
            state=State.ALIVE,
            epoch=3,
            user="worker",
            labels={"site": "Zürich"},
            host="ams1",
            pid=4711,
            software="staysail 1",
            last_seen=NOON.replace(microsecond=250_000),
            schemas=("acme.queue", "staysail.agent"),
        ),
    ]
    assert capfd.readouterr().err == ""


def test_a_newer_roster_is_named_and_left_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("STAYSAIL_STATE_DIR", str(tmp_path))
    file = state_from("roster-v1", tmp_path)
    file.write_text(newer := '{"version": 2}')
    roster = Roster(BROKERS)
    roster.update([AgentInfo(name="new", state=State.ALIVE, last_seen=NOON)])
    assert (roster.load(), file.read_text()) == ([], newer)
    assert capfd.readouterr().err.count("is from a newer release") == 1


def test_every_folder_that_a_roster_makes_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("STAYSAIL_STATE_DIR", str(tmp_path / "a" / "b"))
    Roster(BROKERS).update([AgentInfo(name="new", state=State.ALIVE, last_seen=NOON)])
    modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_dir()]
    assert modes == [0o700] * 3


def test_a_subscription_of_format_1_resumes(tmp_path):
    state_from("subscription-v1", tmp_path)
    cursor = CursorFile("alerts", BROKERS, str(tmp_path), since=1)
    cursor.close()
    assert cursor.since == 1_769_860_800_000_000_000
    names = "stream", "agent", "user", "next", "finished", "doubted_from"
    assert [[getattr(each, name) for name in names] for each in cursor.positions] == [
        ["00000000000000aa", "worker@ams1", "worker", 43, True, 43],
        ["00000000000000bb", "worker@ams1", "worker", 8, False, 0],
    ]
    assert durable_queue("alerts", "ops") == "staysail.subscription-alerts.ops"


def test_a_newer_subscription_is_refused_and_left_alone(tmp_path):
    file = state_from("subscription-v1", tmp_path)
    file.write_bytes(newer := write_label("subscription", {}, 2))
    with pytest.raises(ConfigError, match="is from a newer release"):
        CursorFile("alerts", BROKERS, str(tmp_path), since=1)
    assert file.read_bytes() == newer


def holds(today, sample):
    """Whether it has all that the sample has. It may have further keys."""
    if isinstance(sample, dict):
        return all(name in today and holds(today[name], sample[name]) for name in sample)
    if isinstance(sample, list):
        return len(today) == len(sample) and all(map(holds, today, sample))
    return today == sample


def as_data(element):
    text = (element.text or "").strip()
    return [element.tag, element.attrib, text, [as_data(child) for child in element]]


def test_the_outage_reports_keep_all_that_format_1_has():
    """Only users' tools read these, so it is the writer that is held to the sample."""
    summary, folder = reports.summarise(ROUNDS, 7, "interrupted"), SAMPLES / "outage-report-v1"
    sample = json.loads((folder / "report.json").read_text())
    assert (sample["version"], sample["results"][1]["failures"][0]["code"]) == (1, "hang")
    assert holds(json.loads(reports.as_json(ROUNDS, summary)), sample)
    junit = ElementTree.fromstring(reports.junit(ROUNDS, summary))
    assert holds(as_data(junit), as_data(ElementTree.parse(folder / "junit.xml").getroot()))
