"""An agent that follows `docs/protocol.md` and shares no code with Staysail.

`python -m support.foreign_agent URL NAME OPERATOR` serves three lamps until `retire` is called.
It keeps its events in memory and does not reconnect.
"""

import fnmatch
import operator
import secrets
import struct
import sys
import time

import msgpack

from support.plain_client import PlainClient

INTERVAL = 1.0
PAGE_ROWS = 2
COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~": fnmatch.fnmatchcase,
    "!~": lambda text, glob: not fnmatch.fnmatchcase(text, glob),
}


def field(name, kind, role="property", **more):
    return {"name": name, "type": {"kind": kind}, "role": role, **more}


LAMP = {
    "name": "foreign.lamp",
    "version": "1",
    "kind": "object",
    "fields": [field("room", "str", "key"), field("watts", "int", unit="W", writable=True)],
    "methods": [
        {
            "name": "dim",
            "arguments": [field("by", "int", "argument", required=True)],
            "result": {"kind": "int"},
        },
        {"name": "samples", "arguments": [], "result": {"kind": "any"}},
        {"name": "retire", "arguments": [], "result": {"kind": "none"}},
    ],
}
CHANGED = {
    "name": "foreign.changed",
    "version": "1",
    "kind": "event",
    "severity": "notice",
    "fields": [field("room", "str"), field("watts", "int")],
}
SAMPLES = [
    msgpack.Timestamp(86400, 5000),
    msgpack.ExtType(1, struct.pack(">q", -1_500_000)),
    msgpack.ExtType(2, bytes(range(16))),
    msgpack.ExtType(3, msgpack.packb(["foreign.lamp", {"room": "hall"}])),
    msgpack.ExtType(99, b"later"),
]


class Refusal(Exception):
    pass


def holds(predicate, values):
    match predicate:
        case None:
            return True
        case ["not", inner]:
            return not holds(inner, values)
        case ["and", *terms]:
            return all(holds(term, values) for term in terms)
        case ["or", *terms]:
            return any(holds(term, values) for term in terms)
    sign, path, literal = predicate
    try:
        for step in path:
            values = values[step]
        return COMPARE[sign](values, literal)
    except (LookupError, TypeError):
        return False


def row(lamp):
    return {"version": "1", "key": {"room": lamp["room"]}, "values": lamp}


class Agent:
    def __init__(self, client, name, operator):
        self.client, self.name, self.operator = client, name, operator
        self.stream = secrets.token_hex(8)
        self.began, self.started = time.monotonic(), time.time_ns()
        rooms = {"hall": 40, "attic": 60, "cellar": 100}
        self.lamps = [{"room": room, "watts": watts} for room, watts in rooms.items()]
        self.events, self.answers = [], {}
        self.revision = self.sent = 0
        self.end = ""

    def clock(self):
        return time.monotonic() - self.began

    def send(self, key, message):
        head = {"v": 1, "agent": self.name, "stream": self.stream}
        self.client.send(key, head | message, durable=message["type"] == "batch")

    def holding(self):
        return {
            "stream": self.stream,
            "agent": self.name,
            "first": 1,
            "last": len(self.events),
            "sent": self.sent,
            "started": self.started,
            "touched": self.events[-1][2] if self.events else 0,
            "end": self.end,
        }

    def heartbeat(self):
        return {
            "type": "heartbeat",
            "clock": self.clock(),
            "time": time.time_ns(),
            "interval": INTERVAL,
            "goodbye": bool(self.end),
            "software": "foreign",
            "objects": {LAMP["name"]: ["1"]},
            "events": {CHANGED["name"]: ["1"]},
            "revisions": {LAMP["name"]: self.revision},
            "streams": [self.holding()],
        }

    def batch(self, start, events):
        numbers = {"start": start, "first": start}
        return {"type": "batch", "about": self.holding(), **numbers, "events": events}

    def publish_events(self):
        batch = self.batch(self.sent + 1, self.events[self.sent :])
        self.send(self.client.own(f"event.{self.stream}"), batch)
        self.sent = len(self.events)

    def change(self, lamp, watts):
        lamp["watts"] = watts
        self.revision += 1
        update = {"type": "update", "clock": self.clock(), "schema": LAMP["name"]}
        update |= {"revision": self.revision, "rows": [row(lamp)]}
        self.send(self.client.own("data.foreign-lamp"), update)
        self.events.append([CHANGED["name"], 2, time.time_ns(), dict(lamp)])
        self.publish_events()
        return watts

    def run(self):
        self.client.listen(self.client.own(f"call.{self.stream}"), "staysail.locate.*.#")
        beat, due = self.client.own(f"beat.{self.stream}"), 0.0
        while not self.end:
            if self.clock() >= due:
                self.send(beat, self.heartbeat())
                due = self.clock() + INTERVAL
            try:
                user, body = self.client.receive_bytes(max(0.01, due - self.clock()))
            except TimeoutError:
                continue
            request = msgpack.unpackb(body)
            if reply := self.serve(request, user):
                self.send(f"staysail.reply.{request['reply']}.{user or '_'}", reply)
        self.publish_events()
        self.send(beat, self.heartbeat())

    def serve(self, request, user):
        if request["type"] == "locate":
            return self.heartbeat()
        try:
            if request["stream"] != self.stream or request.get("agent", "") not in ("", self.name):
                raise Refusal("restarted")
            reply = getattr(self, f"on_{request['type']}")(request, user)
        except Refusal as code:
            reply = refusal(code)
        return reply and reply | {"request": request["id"]}

    def matching(self, request):
        if request["schema"] != LAMP["name"]:
            raise Refusal("no-such-schema")
        parts = request.get("key", {}).items()
        return [(n, lamp) for n, lamp in enumerate(self.lamps, 1) if parts <= lamp.items()]

    def on_describe(self, request, user):
        found = [schema for schema in (LAMP, CHANGED) if schema["name"] == request["schema"]]
        return {"type": "schemas", "schemas": found}

    def on_query(self, request, user):
        rest = [each for each in self.matching(request) if each[0] > request.get("after", 0)]
        return {
            "type": "page",
            "clock": self.clock(),
            "revision": self.revision,
            "after": rest[PAGE_ROWS - 1][0] if rest[PAGE_ROWS:] else None,
            "rows": [row(x) for _, x in rest[:PAGE_ROWS] if holds(request.get("where"), x)],
        }

    def on_replay(self, request, user):
        if request["of"] != self.stream:
            raise Refusal("not-held")
        if start := request["start"]:
            return self.batch(start, self.events[start - 1 :][:1])
        return self.batch(1 + sum(event[2] < request.get("since", 0) for event in self.events), [])

    def on_call(self, request, user):
        if self.operator not in ("*", self.client.user and user):
            raise Refusal("forbidden")
        identity = user, request["reply"], request["id"]
        if identity not in self.answers and self.clock() <= request["deadline"] + 60:
            try:
                answer = {"type": "answer", "outcome": "done", "result": self.perform(request)}
            except Refusal as code:
                answer = refusal(code)
            self.answers[identity] = answer
        return self.answers.get(identity)

    on_write = on_call

    def perform(self, request):
        if self.clock() >= request["deadline"]:
            raise Refusal("expired")
        found = self.matching(request)
        if len(found) != 1:
            raise Refusal("ambiguous-object" if found else "no-such-object")
        lamp = found[0][1]
        match request:
            case {"type": "write", "values": {"watts": int(watts)}}:
                self.change(lamp, watts)
            case {"method": "dim", "arguments": {"by": int(by)}}:
                return self.change(lamp, lamp["watts"] - by)
            case {"method": "samples"}:
                return SAMPLES
            case {"method": "retire"}:
                self.end = "exact"
            case {"type": "write"} | {"method": "dim"}:
                raise Refusal("bad-argument")
            case _:
                raise Refusal("no-such-method")
        return None


def refusal(code):
    return {"type": "answer", "outcome": "refused", "code": str(code), "message": str(code)}


if __name__ == "__main__":
    with PlainClient(sys.argv[1]) as connected:
        Agent(connected, *sys.argv[2:]).run()
    assert "staysail" not in sys.modules
