"""``status``, which reads state folders and needs no broker."""

from pathlib import Path

import pytest

from staysail._cli.status import _facts
from staysail._journal.survey import survey
from support.acme import Tick
from support.daemons import Daemon
from support.waiting import PATIENCE, eventually


def test_a_sound_agent_has_no_finding_running_or_stopped(cli, site, tmp_path):
    with site.agent(state_dir=tmp_path) as agent:
        agent.emit(Tick(n=1))
        assert agent.flush(PATIENCE)
        eventually(lambda: "up, amqp+unix" in cli("status", tmp_path).out)
        cli("status", tmp_path).ends(0, "worker: running")
    (report,) = cli("status", tmp_path, "--json").ends(0).records
    assert (report["name"], report["state"], report["backlog"]) == ("worker", "stopped", 0)
    assert [stream["records"] for stream in report["streams"]] == [1]


def test_an_outage_a_crash_and_damage_are_each_found(cli, tmp_path):
    def during_the_outage():
        command = cli("status", tmp_path)
        return command if "50 events" in command.out and "down" in command.out else None

    with Daemon(state_dir=tmp_path) as daemon:
        daemon.do("[agent.emit(Tick(n=n)) for n in range(50)]; agent.flush(0.1)")
        eventually(during_the_outage).ends(1, "worker: running", "no hub is running")
    cli("status", tmp_path).ends(1, "worker: crashed", "without a goodbye", "50 events")

    with Daemon(state_dir=tmp_path) as daemon:
        daemon.do("agent.flush(0.1)")
        assert daemon.end() == 0
    segment = max(tmp_path.rglob("*.seg"), key=lambda path: path.stat().st_size)
    data = bytearray(segment.read_bytes())
    data[len(data) // 2] ^= 0xFF
    segment.write_bytes(data)
    cli("status", tmp_path).ends(1, "worker: stopped", "damaged byte")
    assert segment.read_bytes() == data


@pytest.mark.parametrize(("link", "title"), [("up", "past error"), ("down", "last error")])
def test_an_error_that_is_over_does_not_read_as_present(link, title):
    (report,) = survey(str(Path(__file__).parents[1] / "compatibility/samples/journal-v1"))
    report.link = link
    assert dict(_facts(report))[title].startswith("no hub is running")


def test_a_wrong_folder_is_named(cli, tmp_path):
    cli("status", tmp_path / "absent").ends(2, f"cannot read {tmp_path}/absent")
