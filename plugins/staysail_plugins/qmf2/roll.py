"""Their agents' heartbeats and events, as our console expects to hear them."""

import contextlib
import hashlib
import math
import os
import re
import time
from dataclasses import dataclass, field
from typing import Any

import trio

from staysail.dialect import Local, Message

from .asking import Address, Asker
from .names import OURS, VERSION, our_agent_name, schema_name
from .post import MALFORMED, Pace, Post, QmfError, header
from .remote import Remote
from .schemas import Record, our_severity, words
from .values import text

MAX_AGENTS = 50_000
#: An agent that has not listed its classes after this long is shown without them, until it does.
INTRODUCTION_SECONDS = 2.0
_LISTING_SECONDS = 30.0
_CARRIED = {"host": str, "software": str, "pid": int, "backlog": int, "goodbye": bool}


@dataclass
class Tally:
    """Events have no numbers, so this console counts an agent's in a stream of its own."""

    stream: str = field(default_factory=lambda: os.urandom(8).hex())
    last: int = 0

    def holding(self, agent: str) -> Record:
        counts = {"first": self.last + 1, "last": self.last, "sent": self.last}
        return {"stream": self.stream, "agent": agent, "started": 0, "durable": True, **counts}


def _whole(value: Any, default: int) -> int:
    return value if type(value) is int and 0 <= value < 2**63 else default


def _labels(remote: Remote) -> dict[str, str]:
    found = remote.ours.get("labels", {}) if remote.ours else remote.info
    return {
        name[:64]: str(value)[:256]
        for name, value in list(found.items())[:64]
        if not name.startswith(("_", "qmf.")) and type(value) not in (list, dict)
    }


class Roll:
    def __init__(self, local: Local, post: Post, asker: Asker) -> None:
        self._local, self._post, self._asker = local, post, asker
        self.runs: dict[str, Remote] = local.kept.setdefault("runs", {})
        self._tallies: dict[tuple[str, str], Tally] = local.kept.setdefault("tallies", {})
        self._latest: dict[tuple[str, str], Remote] = local.kept.setdefault("latest", {})
        self._changed: set[str] = local.kept.setdefault("changed", set())
        #: Agents that have answered, and that the console has not been told of yet.
        self.introducing = 0

    def hear(self, message: Message, nursery: trio.Nursery) -> None:
        """Take a heartbeat or an answer to a locate. Raises one of ``MALFORMED``."""
        info = text(message.body["_values"])
        name = words(info, "_name") or header(message, "qmf.agent")
        if not 0 < len(name) <= 200:
            raise ValueError("an agent's name is missing or over 200 characters")
        ours = info.get(OURS) or {}
        seed = repr((name, message.user, info.get("_epoch"))).encode()
        stream = ours.get("stream") or hashlib.sha256(seed).hexdigest()[:16]
        if not re.fullmatch(r"[\w-]{1,64}", stream, re.ASCII):
            raise ValueError("an agent's stream is not an id")
        if ours and ours["v"] != VERSION:
            beat = {"type": "heartbeat", "agent": our_agent_name(name), "stream": stream}
            self._local.deliver(beat | {"v": ours["v"]}, message.user)  # shown as incompatible
            return
        subject, post = words(info, "_direct_subject"), self._post
        to = Address(post.topic if subject else post.direct, (subject or name)[:255], message.user)
        if stream not in self.runs:
            self.runs[stream] = Remote(name, stream, to, lambda: self._changed.add(stream))
        remote = self.runs[stream]
        if (remote.to.user, remote.name) != (message.user, our_agent_name(name)):
            raise ValueError("it claims another agent's stream")
        if ours:
            if not math.isfinite(clock := float(ours["clock"])):
                raise ValueError("an agent's clock is not a number")
            remote.offset = clock - trio.current_time()
        remote.to, remote.info, remote.ours, remote.beats = to, info, ours, remote.beats + 1
        _keep(self.runs, stream, remote)
        _keep(self._latest, (remote.name, message.user), remote)
        is_stale = remote.listed != info.get("_schema_updated") and not ours.get("goodbye")
        if is_stale and not remote.is_listing:
            remote.is_listing = True
            self.introducing += 1
            nursery.start_soon(self._introduce, remote, nursery)
        elif remote.is_introduced or not is_stale:
            self.announce(remote)

    async def _introduce(self, remote: Remote, nursery: trio.Nursery) -> None:
        listed = trio.Event()
        nursery.start_soon(self._list, remote, listed)
        try:
            with trio.move_on_after(INTRODUCTION_SECONDS):
                await listed.wait()
            self.announce(remote)
        finally:
            self.introducing -= 1

    async def _list(self, remote: Remote, listed: trio.Event) -> None:
        updated = remote.info.get("_schema_updated")
        try:
            with trio.move_on_after(_LISTING_SECONDS):
                await remote.list_classes(self._asker)
                remote.listed = updated
        except (QmfError, *MALFORMED) as error:
            self._local.drop(f"{remote.name} does not list its classes: {error}")
        finally:
            remote.is_listing = False
            listed.set()
        self.announce_changes(remote)

    def announce_changes(self, remote: Remote) -> None:
        if remote.stream in self._changed and remote.is_introduced:
            self.announce(remote)

    def announce(self, remote: Remote) -> None:
        self._changed.discard(remote.stream)
        info, catalog = remote.info, {True: dict[str, Any](), False: dict[str, Any]()}
        for name, versions in remote.classes.items():
            for cls in versions.values():
                catalog[cls.is_event].setdefault(name, []).append(cls.version)
        tally = self._tallies.get((remote.name, remote.to.user))
        try:
            beat = {
                "type": "heartbeat",
                "agent": remote.name,
                "stream": remote.stream,
                "clock": remote.clock(),
                "time": _whole(info.get("_timestamp"), time.time_ns()),
                "interval": _whole(info.get("_heartbeat_interval"), 0) or 60,
                "epoch": _whole(info.get("_epoch"), 0),
                "labels": _labels(remote),
                "software": f"{words(info, '_vendor')} {words(info, '_product')}"[:200],
                "objects": catalog[False],
                "events": catalog[True],
                # Changes are not followed, so any class may have changed since the last heartbeat.
                "revisions": dict.fromkeys(catalog[False], remote.beats),
                "streams": [tally.holding(remote.name)] if tally else [],
                **{n: v for n, v in remote.ours.items() if type(v) is _CARRIED.get(n)},
            }
            self._local.deliver(beat, remote.to.user)
            remote.is_introduced = True
        except MALFORMED as error:
            self._local.drop(f"the heartbeat of {remote.name} cannot be used: {error}")

    async def events(self, message: Message) -> None:
        """What cannot be read becomes a gap. Raises ValueError if it has no sender."""
        name = our_agent_name(header(message, "qmf.agent"))
        if not 0 < len(name) <= 200:
            raise ValueError("an event does not name its agent")
        remote, pace, events = self._latest.get((name, message.user)), Pace(), list[Any]()
        for item in message.body if type(message.body) is list else [None]:
            try:
                events.append(await self._event(remote, item))
            except MALFORMED:
                events.append(None)
            await pace()
        await self._local.room()
        tally = self._tallies.get((name, message.user)) or Tally()
        first, tally.last = tally.last + 1, tally.last + len(events)
        batch = {
            "type": "batch",
            "agent": name,
            "stream": remote.stream if remote else tally.stream,
            "about": tally.holding(name),
            "start": first,
            "labels": _labels(remote) if remote else {},
        }
        try:
            heard = self._local.deliver(batch | {"first": first, "events": events}, message.user)
        except ValueError:
            heard = self._local.deliver(batch | {"first": tally.last + 1}, message.user)
        if heard:
            _keep(self._tallies, (name, message.user), tally)
        else:
            tally.last = first - 1

    async def _event(self, remote: Remote | None, item: Any) -> list[Any]:
        schema_id, values = text(item["_schema_id"]) | {"_type": "_event"}, dict(item["_values"])
        cls = remote.note(schema_id) if remote else None
        if remote and cls and not cls.was_tried and not remote.ours.get("goodbye"):
            cls.was_tried = True  # for the types of its values, which are shown without if need be
            with trio.move_on_after(1), contextlib.suppress(QmfError):
                await remote.describe(self._asker, cls)
        at = _whole(item.get("_timestamp"), time.time_ns())
        severity = our_severity(item.get("_severity"))
        return [schema_name(schema_id), severity, at, cls.values(values) if cls else text(values)]


def _keep(kept: dict[Any, Any], name: Any, value: Any) -> None:
    """Keep the most recently used."""
    kept.pop(name, None)
    kept[name] = value
    if len(kept) > MAX_AGENTS:
        del kept[next(iter(kept))]
