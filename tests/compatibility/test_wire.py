"""Each message of protocol version 1, as that version sent it, reads whole."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import msgpack
import pytest

from staysail import Ref
from staysail._protocol import messages
from staysail._protocol.events import read_events

SAMPLES = Path(__file__).parent / "samples/wire-v1"
STREAM, EARLIER, TIME = "00112233445566ff", "ffeeddccbbaa0011", 1769860800 * 10**9
AGENT = {"agent": "worker", "stream": STREAM}
REQUEST = {"reply": "console", "id": "7", "stream": STREAM}
ORDER = REQUEST | {"deadline": 11.5, "schema": "acme.queue", "agent": "worker", "via": "web"}
KEY, LABELS = {"name": "inbox"}, {"site": "ams"}
ABOUT = AGENT | {"first": 1, "last": 4, "sent": 1, "started": TIME, "touched": TIME + 5}
ABOUT |= {"previous": EARLIER, "after": TIME - 5, "end": "exact", "durable": True}
ROWS = [
    {"version": "1", "key": KEY, "values": KEY | {"limit": 5}, "errors": {}},
    {"key": {"name": "out"}, "values": {"name": "out"}, "errors": {"limit": "left out"}},
]
LIMIT = {"name": "limit", "type": {"kind": "optional", "item": {"kind": "int"}}, "role": "property"}
LIMIT |= {"unit": "jobs", "doc": "The most.", "writable": True, "secret": False, "required": False}
PURGE = {"name": "purge", "result": {"kind": "int"}, "doc": "Drop jobs."}
PURGE |= {"arguments": [{"name": "older_than", "type": {"kind": "float"}, "role": "argument"}]}
SCHEMA = {"name": "acme.queue", "version": "1", "kind": "object", "doc": "A queue."}
SCHEMA |= {"fields": [{"name": "name", "role": "key", "required": True}, LIMIT], "methods": [PURGE]}

EXPECTED = {
    "heartbeat": AGENT
    | {"clock": 1.5, "time": TIME, "interval": 5.0, "epoch": 3, "goodbye": True, "labels": LABELS}
    | {"host": "example", "pid": 42, "software": "staysail 0.1.0", "backlog": 3, "streams": [ABOUT]}
    | {"objects": {"acme.queue": ["1"]}, "events": {"acme.tick": ["2"]}}
    | {"revisions": {"acme.queue": 9}},
    "update": AGENT
    | {"clock": 1.5, "schema": "acme.queue", "revision": 9, "deleted": [{"name": "old"}]}
    | {"rows": ROWS},
    "batch": AGENT | {"about": ABOUT, "start": 2, "first": 3, "labels": LABELS, "request": "7"},
    "page": AGENT | {"request": "7", "clock": 1.5, "revision": 9, "after": 2, "rows": ROWS},
    "schemas": AGENT | {"request": "7", "schemas": [SCHEMA]},
    "answer": AGENT
    | {"request": "7", "outcome": "failed", "result": [1]}
    | {"code": "exception", "message": "it broke"},
    "locate": {"reply": "console"},
    "describe": REQUEST | {"schema": "acme.queue"},
    "query": REQUEST
    | {"schema": "acme.queue", "key": KEY, "after": 2}
    | {"where": ["and", [">", ["limit"], 1], ["not", ["~", ["name"], "tmp-*"]]]},
    "call": ORDER | {"method": "purge", "key": KEY, "arguments": {"older_than": 60.0}},
    "write": ORDER | {"values": {"limit": 5}, "key": KEY},
    "replay": REQUEST | {"of": EARLIER, "start": 2, "since": TIME},
    "echo": {"clock": 1.5},
}


def sample(kind):
    return (SAMPLES / f"{kind}.msgpack").read_bytes()


def assert_holds(found, expected):
    """A record may have gained fields since. Everything else must be equal."""
    if hasattr(found, "_fields"):
        for name, value in expected.items():
            assert_holds(getattr(found, name), value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            assert_holds(found[name], value)
    else:
        assert (found, type(found)) == (expected, type(expected))


def test_every_type_of_message_has_a_sample():
    assert {path.stem for path in SAMPLES.iterdir()} == set(EXPECTED) == set(messages._TYPES)


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_message_reads_whole_and_is_still_written_with_all_that_it_had(kind):
    message = messages.decode(sample(kind))
    assert type(message).__name__.lower() == kind
    assert_holds(message, EXPECTED[kind])
    then, now = (msgpack.unpackb(body) for body in (sample(kind), messages.encode(message)))
    assert then.items() <= now.items()


def test_both_forms_of_event_and_every_kind_of_value_read_whole():
    values = {"text": "größe", "number": 2**64 - 1, "ratio": 0.5, "flag": True, "blob": b"\0\xc1"}
    values |= {"when": datetime(2026, 1, 31, 12, 0, 0, 7, UTC), "span": timedelta(seconds=-1.5)}
    values |= {"id": UUID(int=7), "queue": Ref("acme.queue", KEY), "nested": {"a": [1, None]}}
    assert list(read_events(messages.decode(sample("batch")).events)) == [
        ("acme.kinds", 4, TIME, values),
        ("acme.tick", 1, TIME + 5, {"n": 1}),
    ]
