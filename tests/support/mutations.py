"""A sound message of each type, and seeded changes to them."""

import copy
import os
import time

import msgpack
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st


def heartbeat(name, **changes):
    fields = {"agent": name, "stream": name, "clock": 0, "time": time.time_ns(), "interval": 60}
    return {"v": 1, "type": "heartbeat"} | fields | changes


def requests_to(stream):
    head = {"v": 1, "reply": "c", "id": "1", "stream": stream, "schema": "acme.queue"}
    order = head | {"agent": "worker", "deadline": 600.0, "key": {"name": "inbox"}}
    where = ["or", ["not", [">", ["depth"], 1]], ["~", ["name"], "in*"]]
    return [
        {"v": 1, "type": "locate", "reply": "c"},
        head | {"type": "describe"},
        head | {"type": "query", "key": {"name": "inbox"}, "where": where, "after": 0},
        head | {"type": "replay", "of": stream, "start": 1, "since": 0},
        head | {"type": "replay", "of": stream, "start": 0, "since": 1},
        order | {"type": "call", "method": "purge", "arguments": {"older_than": 1.0}},
        order | {"type": "call", "method": "log_in", "arguments": {"password": "p"}},
        order | {"type": "write", "values": {"limit": 1, "mode": "FAST", "token": "t"}},
    ]


def reports_of(name):
    """One of each message that an agent sends, by type."""
    head = {"v": 1, "agent": name, "stream": name, "request": "1"}
    about = {"stream": name, "agent": name, "first": 1, "last": 2, "sent": 2, "started": 1}
    about |= {"touched": 1, "previous": "", "after": 0, "end": "", "durable": False}
    rows = [{"version": "1", "key": {"name": "a"}, "values": {"limit": 1}, "errors": {}}]
    state = {"clock": 1.0, "schema": "acme.queue", "revision": 1, "rows": rows}
    kind = {"kind": "optional", "item": {"kind": "int"}, "members": []}
    fields = [{"name": "limit", "type": kind, "role": "property"}]
    schema = {"name": "acme.queue", "version": "1", "kind": "object", "fields": fields}
    schema["methods"] = [{"name": "purge", "arguments": fields, "result": kind}]
    catalog = {"objects": {"acme.queue": ["1"]}, "revisions": {"acme.queue": 0}}
    events = [["acme.tick", 1, 1, {"n": 1}], ["acme.tick", 1, 2, {"n": 2}]]
    numbers = {"start": 1, "first": 1, "request": ""}
    reports = [
        heartbeat(name, time=1, goodbye=False, labels={"a": "b"}, streams=[about], **catalog),
        head | {"type": "batch", "about": about, "events": events, **numbers},
        head | {"type": "update", "deleted": [{"name": "b"}], **state},
        head | {"type": "page", "after": None, **state},
        head | {"type": "schemas", "schemas": [schema]},
        head | {"type": "answer", "outcome": "refused", "code": "not-held", "message": "m"},
        {"v": 1, "type": "echo", "clock": 1.0},
    ]
    return {report["type"]: report for report in reports}


WORDS = ["", "forgotten", "exact", "unknown", "and", "not", "==", "~", "[", "\x1b", "é" * 200]
WORDS += ["staysail.agent", "staysail.audit", "acme.queue", "name", "depth", "gauge", "list"]
ALIKE = {
    bool: st.booleans(),
    int: st.sampled_from([-(2**63), -1, 0, 1, 2, 3, 2**31, 2**63 - 1, 2**64 - 1]),
    float: st.sampled_from([-1e308, -1.0, 0.0, 1e-9, 1e308]) | st.floats(),
    str: st.sampled_from(WORDS) | st.text(max_size=8),
}
EXTENSIONS = st.one_of(
    st.builds(msgpack.Timestamp, st.sampled_from([-(2**63), -62135596800, 0, 253402300799, 2**40])),
    st.builds(msgpack.ExtType, st.integers(1, 4), st.binary(min_size=8, max_size=16)),
    st.just(msgpack.ExtType(3, msgpack.packb(["acme.queue", {"name": "inbox"}]))),
)
VALUES = st.recursive(
    st.one_of(*ALIKE.values(), st.none(), st.binary(max_size=4), EXTENSIONS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ALIKE[str], inner, max_size=3),
    max_leaves=4,
)


def places(container):
    for at in container if type(container) is dict else range(len(container)):
        yield container, at
        if type(container[at]) in (dict, list):
            yield from places(container[at])


def mutate(data, message):
    """Most changes keep a field's type, so that they get past the decoder."""
    message = copy.deepcopy(message)
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(message))[2:] or list(places(message))
        container, at = found[data.draw(st.integers(0, 999)) % len(found)]
        how = data.draw(st.sampled_from(["alike"] * 4 + ["borrow", "any", "any", "delete"]))
        if how == "delete":
            del container[at]
        elif how == "borrow":
            other, there = found[data.draw(st.integers(0, 999)) % len(found)]
            container[at] = copy.deepcopy(other[there])
        else:
            kind = type(container[at]) if how == "alike" else None
            container[at] = data.draw(ALIKE.get(kind, VALUES))
    body = bytearray(msgpack.packb(message))
    if data.draw(st.integers(0, 9)) == 9:
        body[data.draw(st.integers(0, 999)) % len(body)] = data.draw(st.integers(0, 255))
    return bytes(body)


def fuzz(examples):
    """Run the function at once. STAYSAIL_TEST_FUZZ multiplies the examples, for a longer hunt."""
    options = settings(
        max_examples=examples * int(os.environ.get("STAYSAIL_TEST_FUZZ", "1")),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda function: seed(1)(options(given(st.data())(function)))()
