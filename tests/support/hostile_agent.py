"""The foreign agent, with markup after every name and text that the protocol lets it choose.

`python -m support.hostile_agent URL`
"""

import sys
import time

from support import foreign_agent
from support.foreign_agent import LAMP, field
from support.plain_client import PlainClient

MARKUP = "\"'></title></textarea></pre><img class=pwned src=x onerror=pwn()>{{7+7}}&amp;#/%2F"
_WORDS = {"evil", "foreign", "foreign.lamp", "foreign.changed", "room", "watts", "W", "text"}
_WORDS |= {"hall", "attic", "cellar", "dim", "by", "samples", "retire", "bad-argument", "mode"}
_FINDING = dict.fromkeys(("code", "subject", "severity", "summary", "advice"), "text")
_FINDING["evidence"] = ["text"]


def _rewrite(value, change):
    if isinstance(value, dict):
        return {_rewrite(name, change): _rewrite(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [_rewrite(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class Hostile(foreign_agent.Agent):
    def send(self, key, message):
        marked = _rewrite(message | {"agent": "evil"}, lambda s: s + MARKUP * (s in _WORDS))
        super().send(key, marked)

    def serve(self, request, user):
        return super().serve(_rewrite(request, lambda text: text.removesuffix(MARKUP)), user)

    def heartbeat(self):
        beat = super().heartbeat() | {"host": "text", "labels": {"text": "text"}}
        beat["objects"]["staysail.finding"] = ["1"]
        return beat

    def on_describe(self, request, user):
        if request["schema"] != "staysail.finding":
            return super().on_describe(request, user)
        fields = [field(name, "str", "key" if name == "code" else "property") for name in _FINDING]
        schema = {"name": "staysail.finding", "version": "1", "kind": "object", "fields": fields}
        return {"type": "schemas", "schemas": [schema]}

    def on_query(self, request, user):
        if request["schema"] != "staysail.finding":
            return super().on_query(request, user)
        row = {"version": "1", "key": {"code": "text"}, "values": _FINDING}
        return {"type": "page", "clock": self.clock(), "revision": 0, "after": None, "rows": [row]}


if __name__ == "__main__":
    LAMP["fields"].append(
        field("mode", "enum", writable=True) | {"type": {"kind": "enum", "members": ["text"]}}
    )
    for described in (LAMP, *LAMP["fields"], *LAMP["methods"], *LAMP["methods"][0]["arguments"]):
        described["doc"] = "text"
    foreign_agent.INTERVAL = 10.0  # so that a busy machine does not make it lost
    foreign_agent.SAMPLES[:] = [{"text": "text"}]
    with PlainClient(sys.argv[1]) as connected:
        agent = Hostile(connected, "evil", "*")
        agent.events.append(["foreign.changed", 4, time.time_ns(), {"room": ["text"] * 3}])
        agent.sent = 1
        agent.run()
