"""The agents that commands have seen on a broker, so that a later one can name those now gone.

Each broker has one JSON file. It is replaced in one rename, so reading needs no lock. A change
locks, reads again and merges, so concurrent commands neither lose nor undo each other's work.
The roster is an aid: whatever is wrong with it is a warning.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from .._amqp.url import Broker
from .._errors import ConfigError
from .._journal.stream import make_private, open_private, read_file
from .._runtime.options import default_state_dir, link_settings
from ..console import AgentInfo, State
from . import output

VERSION = 1
#: An agent that said goodbye is dropped after this long. A lost one stays until it is forgotten.
KEEP_STOPPED = timedelta(days=30)
_LOCK_WAIT = 2.0
_SIMPLE = {"name": str, "epoch": int, "user": str, "host": str, "pid": int, "software": str}
_NEVER = datetime.fromtimestamp(0, UTC)

Agents = dict[str, AgentInfo]


class _NewerError(Exception):
    pass


def _seen(info: AgentInfo) -> datetime:
    return info.last_seen or _NEVER


def _dump(info: AgentInfo) -> dict[str, Any]:
    fields = {name: getattr(info, name) for name in (*_SIMPLE, "state", "labels", "schemas")}
    return {**fields, "last_seen": _seen(info).timestamp()}


def _parse(fields: dict[str, Any]) -> AgentInfo:
    labels, schemas = dict(fields["labels"]), tuple(fields["schemas"])
    texts = (*labels, *labels.values(), *schemas)
    typed = [*((fields[n], kind) for n, kind in _SIMPLE.items()), *((t, str) for t in texts)]
    if any(type(value) is not kind for value, kind in typed):
        raise TypeError
    return AgentInfo(
        **{name: fields[name] for name in _SIMPLE},
        state=State(fields["state"]),
        labels=labels,
        schemas=schemas,
        last_seen=datetime.fromtimestamp(fields["last_seen"], UTC),
    )


class _File:
    def __init__(self, place: str, warn: Callable[[str], None]) -> None:
        self._place, self._warn, self._state_dir = place, warn, default_state_dir()
        # No agent's name begins with a dot, so this cannot be mistaken for one's folder.
        self._folder = os.path.join(self._state_dir, ".rosters")
        digest = hashlib.sha256(place.encode()).hexdigest()[:16]
        self._path = os.path.join(self._folder, f"{digest}.json")

    def _read(self) -> Agents | None:
        """None if it is damaged. Raises OSError or _NewerError."""
        try:
            data = read_file(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        try:
            content = json.loads(data)
            if content["version"] > VERSION:
                raise _NewerError
            return {info.name: info for info in map(_parse, content["agents"])}
        except (ValueError, TypeError, LookupError, OverflowError, OSError, RecursionError):
            self._warn(
                f"the roster {self._path} is damaged, so a new one begins; "
                "agents that were lost before now cannot be named"
            )
            return None

    def load(self) -> Agents:
        with self._tolerating():
            return (self._read() if self._state_dir else None) or {}
        return {}

    def change(self, edit: Callable[[Agents], Agents]) -> None:
        if not self._state_dir:
            self._warn("with no state folder, no roster is kept; set STAYSAIL_STATE_DIR")
            return
        with self._tolerating(), self._locked():
            before = self._read()
            if (after := edit(dict(before or {}))) == before:
                return
            agents = [_dump(info) for _, info in sorted(after.items())]
            content = {"version": VERSION, "broker": self._place, "agents": agents}
            with open(f"{self._path}.new", "w", opener=_private) as file:
                file.write(json.dumps(content))
                file.flush()
                os.fsync(file.fileno())
            os.rename(f"{self._path}.new", self._path)

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except _NewerError:
            self._warn(
                f"the roster {self._path} is from a newer release, and is left alone; "
                "upgrade this command to have lost agents named"
            )
        except OSError as error:
            self._warn(
                f"cannot keep the roster {self._path} ({error.strerror}), so lost agents may go "
                "unnoticed; fix that, or set STAYSAIL_STATE_DIR"
            )

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        make_private(self._folder)
        give_up = time.monotonic() + _LOCK_WAIT
        with open_private(f"{self._path}.lock", os.O_WRONLY | os.O_CREAT) as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError as error:
                    if time.monotonic() > give_up:  # its holder may be suspended
                        raise OSError(error.errno, "another command has it locked") from None
                    time.sleep(0.01)
            yield


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


class Roster:
    """With a failover list, the files of all its brokers are read together and kept alike."""

    def __init__(self, brokers: Iterable[Broker], *, quiet: bool = False) -> None:
        self._quiet, self._warned = quiet, set[str]()
        self._files = [_File(place, self._warn) for place in {each.place for each in brokers}]
        self._known: set[str] = set()

    def _warn(self, text: str) -> None:
        if not self._quiet and text not in self._warned:
            self._warned.add(text)
            output.notice(text)

    def load(self) -> list[AgentInfo]:
        stored = sorted((info for file in self._files for info in file.load().values()), key=_seen)
        latest = {info.name: info for info in stored}
        self._known.update(latest)
        return [info for _, info in sorted(latest.items())]

    def update(self, agents: list[AgentInfo]) -> None:
        too_old = datetime.now(UTC) - KEEP_STOPPED

        def merge(stored: Agents) -> Agents:
            for info in agents:
                if self._supersedes(info, stored.get(info.name)):
                    stored[info.name] = info
            return {
                name: info
                for name, info in stored.items()
                if info.state is not State.STOPPED or _seen(info) > too_old
            }

        for file in self._files:
            file.change(merge)
        self._known.update(info.name for info in agents)

    def _supersedes(self, info: AgentInfo, stored: AgentInfo | None) -> bool:
        if info.state is State.UNKNOWN:
            return False
        if stored:
            return _seen(info) >= _seen(stored)
        if info.state is State.ALIVE:
            # To store a disputed name would settle it in favour of whoever spoke first.
            return not info.problem
        return info.name not in self._known  # or another command has just forgotten it

    def forget(self, unwanted: Callable[[AgentInfo], bool]) -> list[str]:
        """Returns the names that are gone from the roster."""
        names = {info.name for info in self.load() if unwanted(info)}
        for file in self._files:
            file.change(lambda stored: {n: i for n, i in stored.items() if n not in names})
        return sorted(names.difference(info.name for info in self.load()))


def recall(broker: str | None) -> list[AgentInfo]:
    """For completion, which must stay silent, and puts what it is given on the terminal."""
    try:
        agents = Roster(link_settings(broker, {}).brokers, quiet=True).load()
    except (ConfigError, ValueError):
        return []
    return [info for info in agents if "".join((info.name, *info.schemas)).isprintable()]
