"""An event reads the same in either of its forms, and a malformed one is told from a sound one."""

from datetime import timedelta

import pytest

import staysail
from staysail._protocol.events import read_events
from staysail.testing import MemoryAgent


def test_both_forms_read_alike_and_further_members_are_ignored():
    events = [
        ["a.b", 1, 7, {"job": "7.0", "ok": True}],
        ["a.b", 1, 7, {"job": "7.0", "ok": True}, "later"],
        ["a.b", 1, 7, "job ok", "7.0", True],
        ["a.b", 1, 7, "job ok", "7.0", True, "later"],
    ]
    assert list(read_events(events)) == [("a.b", 1, 7, {"job": "7.0", "ok": True})] * 4


@pytest.mark.parametrize(
    "event",
    [
        None,
        "a.b!",
        ["a.b", 1, 7],
        ["a.b", 1, 7, "job ok", "7.0"],
        ["a.b", 1, 7, ["job"], "7.0"],
        [b"a.b", 1, 7, ""],
        ["a.b", 6, 7, ""],
        ["a.b", True, 7, ""],
        ["a.b", 1, -1, ""],
        ["a.b", 1, 2**63, ""],
    ],
)
def test_a_malformed_event_spoils_no_other(event):
    assert list(read_events([event, ["a.b", 0, 0, ""]])) == [None, ("a.b", 0, 0, {})]


@pytest.mark.parametrize("count", [0, 1, 500])
def test_any_number_of_fields_reads(count):
    values = {f"'{number}\\": number for number in range(count)}
    event = ["a.b", 1, 7, " ".join(values), *values.values()]
    assert list(read_events([event, event[:-1]])) == [("a.b", 1, 7, values), None]


def test_any_field_name_and_type_survives():
    values = {"class": "x y", "v": 1, "held": [1], "severity": timedelta(1), "größe": None}
    fields = {"class": str, "v": int, "held": list[int], "severity": timedelta, "größe": int | None}
    kind = staysail.make_class(staysail.Event, "a.odd", fields=fields)
    agent = MemoryAgent()
    assert agent.emit(kind(**dict(reversed(values.items()))))
    assert [record.values for record in agent.events()] == [values]


def test_a_name_with_a_space_is_refused_as_it_would_read_as_two():
    with pytest.raises(staysail.SchemaError, match="identifier"):
        type("Odd", (staysail.Event,), {"__annotations__": {"a b": int}}, schema="test.odd")
