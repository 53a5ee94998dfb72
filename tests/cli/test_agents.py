"""``agents``, its roster and its file of expected names."""

import os
from pathlib import Path

import pytest

from staysail import ConfigError
from staysail._cli.expected import read_expected
from support.daemons import NO_BROKER, Daemon


def states(command):
    return {each["name"]: each["state"] for each in command.records}


def test_agents_are_listed_selected_and_held_to_expectations(cli, queues):
    every, ams = cli("agents", "--expect", "-", stdin="w1\nw[23]\n"), "site=ams"
    some = cli("agents", "--json", "--label", ams, "--expect", "-", stdin="w1\nw3\ndb-*\nw22\n")
    rows = [line.split()[:3] for line in every.ends(0).out.splitlines()]
    assert rows == [["NAME", "STATE", "EPOCH"], *([name, "alive", "1"] for name in queues)]
    some.ends(
        1,
        "w3: expected, but --agent or --label leaves it out",
        "db-*: expected, but never seen",
        "w22: expected, but never seen; is it w2?",
    )
    missing = dict.fromkeys(["w3", "db-*", "w22"], "missing")
    assert states(some) == {"w1": "alive", "w2": "alive", **missing}
    assert some.records[0]["epoch"] == 1


def test_an_agent_that_died_unwatched_is_named_until_it_is_forgotten(cli, site):
    with Daemon(site.broker.url, name="w1") as daemon:
        daemon.do("agent.add(Queue(name='inbox')); agent.flush(40)")
        site.agent("w2")
        assert states(cli("agents", "--json").ends(0)) == {"w1": "alive", "w2": "alive"}
    listed, query = cli("agents", "--json"), cli("get", "staysail.agent", "--json")
    elsewhere = cli("agents", "--json", "--broker", NO_BROKER)
    assert states(listed.ends(1, "--forget")) == {"w1": "lost", "w2": "alive"}
    assert [each["agent"] for each in query.ends(3, "w1 is lost").records] == ["w2"]
    assert elsewhere.ends(3).out == ""

    pruned = cli("agents", "--json", "--forget", "w[1]").ends(0, "forgot w1")
    assert states(pruned) == {"w2": "alive"}
    site.broker.kill()
    assert states(cli("agents", "--json").ends(3)) == {"w2": "unknown"}

    (roster,) = Path(os.environ["XDG_STATE_HOME"]).glob("staysail/.rosters/*.json")
    roster.write_text("{")
    assert cli("agents", "--json").ends(3, "is damaged").out == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_expected_file_reads_alike_however_it_was_saved(tmp_path, encoding, ending):
    lines = ["# Zürich", "", "  w@host  # main", "w#2", '"db-*"', "w#2"]
    (path := tmp_path / "fleet").write_bytes(ending.join(lines).encode(encoding))
    assert read_expected(str(path)) == ["w@host", "w#2", "db-*"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# nobody\n", "names no agent"),
        (b"w1\nw2 w3\n", "line 2: 'w2 w3' is not an agent's name"),
        (b"z\xfcrich\n", "line 1: this is not UTF-8"),
        (None, "cannot read"),
    ],
)
def test_a_bad_expected_file_is_refused_with_its_cause(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "fleet").write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        read_expected(str(tmp_path / "fleet"))
