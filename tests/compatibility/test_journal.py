"""A state folder in format 1 opens whole.

The sample has two runs that never reached a broker. The first dropped its third event and closed.
The second raised a finding and died, with its last event in the ring alone.
"""

import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import pytest

from staysail import Ref
from staysail._journal.survey import survey
from staysail.console import Gap
from support.waiting import take

SAMPLE = Path(__file__).parent / "samples/journal-v1"
CLOSED, CRASHED = "b0968b58085d88a5", "e306b06a00a00135"


@pytest.fixture
def state(tmp_path):
    # With fresh times, as a journal evicts by age. The ring is where a sweep would have put it.
    shutil.copytree(SAMPLE / "worker", tmp_path / "worker", copy_function=shutil.copyfile)
    ring = f"staysail-{os.geteuid()}-00000000-{CRASHED}.ring"
    shutil.copyfile(SAMPLE / f"{CRASHED}.ring", tmp_path / "worker" / ring)
    return tmp_path


def test_its_events_are_delivered_by_the_next_start(state, hub_site):
    hub_site.agent(state_dir=state)
    console = hub_site.console()
    with console.events(from_start=True) as events:
        kinds, one, gap, two, three, finding, four, crash = take(events, 8)

    assert (kinds.schema, kinds.severity, kinds.stream) == ("acme.kinds", "error", CLOSED)
    assert f"{kinds.time:%F %H:%M}" == "2026-12-25 15:55"
    assert kinds.values == {
        "text": "größe",
        "number": 2**64 - 1,
        "ratio": 0.5,
        "flag": True,
        "blob": b"\0\xc1",
        "when": datetime(2026, 1, 31, 12, 0, 0, 7, UTC),
        "span": timedelta(seconds=-1.5),
        "id": UUID(int=7),
        "queue": Ref("acme.queue", {"name": "inbox"}),
        "nested": {"a": [1, None]},
    }
    assert (type(gap), gap.stream, gap.first, gap.count) == (Gap, CLOSED, 3, 1)
    assert [(e.stream, e.seq, e.values) for e in (one, two, three, four)] == [
        (CLOSED, 2, {"n": 1}),
        (CLOSED, 4, {"n": 2}),
        (CRASHED, 1, {"n": 3}),
        (CRASHED, 3, {"n": 4}),
    ]
    assert (finding.schema, finding.values["code"]) == ("staysail.finding_raised", "full-disk")
    assert (crash.schema, crash.values["stream"]) == ("staysail.unclean_exit", CRASHED)
    assert console.agents()[0].epoch == 3


def test_its_status_reads_with_no_agent(state):
    [slot] = survey(str(state))
    assert (slot.name, slot.state, slot.epoch, slot.link) == ("worker", "crashed", 2, "down")
    assert (slot.backlog, slot.damage) == (7, [])
    assert [(f.code, f.subject) for f in slot.findings] == [("full-disk", "/var")]
    assert [(s.stream, s.records, s.in_ring, s.damaged_bytes) for s in slot.streams] == [
        (CLOSED, 3, 0, 0),
        (CRASHED, 2, 1, 0),
    ]
