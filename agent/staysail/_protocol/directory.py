"""Who is there: a console's picture of the agents, built from heartbeats.

| What is known of a name's latest run                   | State        |
|--------------------------------------------------------|--------------|
| anything, while the console is cut off                 | unknown      |
| it said goodbye                                        | stopped      |
| heard within three intervals                           | alive        |
| the same, in a version that we cannot read             | incompatible |
| overdue, and the console has heard its own echo since  | lost         |
| overdue, or not heard since the console reconnected    | unknown      |
"""

import enum
from collections import deque
from collections.abc import Iterator

from .._errors import ProtocolError
from .._schema.text import printable
from .messages import Heartbeat, Incompatible

MISSED_BEATS = 3
MAX_AGENTS = 200_000
MAX_RUNS = 16
#: A name is tied to the first user heard under it. A second user this soon leaves it in doubt.
TIE_SETTLES = 3.0
_UNREADABLE_INTERVAL = 10.0
_ROOM_INTERVAL = 60.0


class State(enum.StrEnum):
    """An agent's liveness, as far as one console can tell."""

    ALIVE = "alive"
    STOPPED = "stopped"
    LOST = "lost"
    INCOMPATIBLE = "incompatible"
    UNKNOWN = "unknown"


class Run:
    """One start of one agent."""

    def __init__(self, name: str, stream: str, user: str) -> None:
        self.name, self.stream, self.user = name, stream, user
        self.beat: Heartbeat | None = None
        self.version = 0
        self.heard = 0.0
        self.superseded = False
        self._offsets: deque[float] = deque(maxlen=3)

    @property
    def interval(self) -> float:
        return self.beat.interval if self.beat else _UNREADABLE_INTERVAL

    def clock(self, now: float) -> float:
        """The agent's clock. Delay in transit makes this early, never late."""
        return now + max(self._offsets)

    def note(self, message: Heartbeat | Incompatible, now: float) -> None:
        self.heard, self.superseded = now, False
        if isinstance(message, Incompatible):
            self.version = message.v
        else:
            self.beat = message
            self._offsets.append(message.clock - now)


class Entry:
    """One name."""

    def __init__(self, user: str, tied_at: float) -> None:
        self.user, self.tied_at = user, tied_at
        self.runs: dict[str, Run] = {}
        self.impostor = ""
        self.disputed = False


class Directory:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._online_since: float | None = None
        self._echoed = self._room_made = -float("inf")

    def connected(self, now: float) -> None:
        self._online_since = now

    def disconnected(self) -> None:
        self._online_since = None

    def echoed(self, sent_at: float) -> None:
        self._echoed = max(self._echoed, sent_at)

    def tie(self, name: str, user: str) -> None:
        """Take a name's user from an earlier console's experience."""
        self._entries.setdefault(name, Entry(user, -float("inf")))

    def forget(self, name: str) -> None:
        self._entries.pop(name, None)

    def vouch(self, name: str, user: str, now: float) -> Entry:
        """Raises ProtocolError unless ``user`` may speak for ``name``."""
        entry = self._entries.get(name)
        if entry is None:
            if len(self._entries) >= MAX_AGENTS:
                self._make_room(now)
            if len(self._entries) >= MAX_AGENTS:
                raise ProtocolError(f"more than {MAX_AGENTS} agents", "too_many_agents")
            entry = self._entries[name] = Entry(user, now)
        if entry.user != user:
            entry.disputed |= now - entry.tied_at < TIE_SETTLES
            entry.impostor = (
                f"{_who(user)} sends messages as {printable(name)}, which belongs to "
                f"{_who(entry.user)}; they are dropped"
            )
            raise ProtocolError(entry.impostor, "impostor")
        return entry

    def _make_room(self, now: float) -> None:
        """Forget the tenth that has been gone longest. Names such as pods' never return."""
        if now - self._room_made < _ROOM_INTERVAL:
            return
        self._room_made = now
        gone = sorted(
            (run.heard, name)
            for name in self.names()
            if self.state(run := self.runs(name, now)[0], now) in (State.STOPPED, State.LOST)
        )
        for _, name in gone[: 1 + MAX_AGENTS // 10]:
            self.forget(name)

    def hear(self, message: Heartbeat | Incompatible, user: str, now: float) -> list[Run]:
        """Take a heartbeat. Returns runs of the same name that should be asked if they live."""
        entry = self.vouch(message.agent, user, now)
        run = entry.runs.get(message.stream)
        doubtful = []
        if run is None:
            began = now - message.clock if isinstance(message, Heartbeat) else now
            for other in entry.runs.values():
                # Silent since this one began: a crash and a restart, unless it speaks again.
                if other.heard <= began and not other.superseded:
                    other.superseded = True
                    if not (other.beat and other.beat.goodbye):
                        doubtful.append(other)
            run = entry.runs[message.stream] = Run(message.agent, message.stream, user)
            if len(entry.runs) > MAX_RUNS:
                del entry.runs[min(list(entry.runs.values())[:-1], key=lambda r: r.heard).stream]
        elif run.beat and isinstance(message, Heartbeat):
            if run.beat.goodbye or message.clock < run.beat.clock:
                return []  # overtaken in transit
        run.note(message, now)
        return doubtful

    def state(self, run: Run, now: float) -> State:
        if self._online_since is None:
            return State.UNKNOWN
        if run.beat and run.beat.goodbye:
            return State.STOPPED
        if run.superseded:
            return State.LOST
        listening_since = max(run.heard, self._online_since)
        if now - listening_since > MISSED_BEATS * run.interval:
            heard_ourselves = self._echoed > listening_since + (MISSED_BEATS - 1) * run.interval
            return State.LOST if heard_ourselves else State.UNKNOWN
        if run.heard < self._online_since:
            return State.UNKNOWN
        return State.ALIVE if run.beat else State.INCOMPATIBLE

    def entry(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def names(self) -> Iterator[str]:
        return (name for name, entry in self._entries.items() if entry.runs)

    def runs(self, name: str, now: float) -> list[Run]:
        """A name's live runs; with none, its latest."""
        entry = self._entries.get(name)
        if entry is None or not entry.runs:
            return []
        runs = entry.runs.values()
        live = [run for run in runs if self.state(run, now) in (State.ALIVE, State.INCOMPATIBLE)]
        return live or [max(runs, key=lambda run: run.heard)]

    def conflict(self, name: str, now: float) -> str:
        """Why it is not safe to act on this name, if it is not."""
        runs = self.runs(name, now)
        if len(runs) > 1:
            places = ", ".join(f"pid {r.beat.pid} on {r.beat.host}" for r in runs if r.beat)
            return f"{len(runs)} live agents have this name ({places}); give each its own"
        entry = self._entries.get(name)
        return entry.impostor if entry and entry.disputed else ""


def _who(user: str) -> str:
    return f"user {printable(user)}" if user else "an anonymous user"
