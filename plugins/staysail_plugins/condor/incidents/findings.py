"""What goes into the rules, what comes out, and the board that holds what is open."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ..secrets import scrub
from .advice import CODES

MAX_EVIDENCE = 24
MAX_QUOTE = 400
MAX_OPEN = 1000

_K = TypeVar("_K")
_V = TypeVar("_V")


class Observation(NamedTuple):
    """One message of a daemon's log."""

    time: float  #: seconds since the epoch
    text: str  #: without the timestamp and what goes with it
    daemon: str = ""  #: whose log it is, such as "schedd"; empty if that is not known
    host: str = ""  #: empty where there is only one
    place: str = ""  #: "SchedLog:12"
    header: str = ""  #: what stood before the text, as it was written

    def cite(self) -> str:
        # Scrubbed before it is cut, or half a claim id could pass for none.
        quote = scrub(self.header + self.text)
        quote = quote if len(quote) <= MAX_QUOTE else quote[: MAX_QUOTE - 3] + "..."
        return f"{self.place}: {quote}" if self.place else quote


@dataclass(frozen=True)
class Finding:
    """A problem that holds. One with the code and subject of an open one replaces its words."""

    code: str
    subject: str
    summary: str
    evidence: tuple[str, ...]
    time: float  #: when it began

    @property
    def severity(self) -> str:
        return CODES[self.code].severity

    @property
    def advice(self) -> str:
        return CODES[self.code].advice


@dataclass(frozen=True)
class Cleared:
    code: str
    subject: str
    time: float
    #: It did not end: a later line gave it a better name, under which it is raised again.
    withdrawn: bool = False


Change = Finding | Cleared


class Recent(OrderedDict[_K, _V]):
    """A mapping that forgets what was put longest ago."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: _K, value: _V) -> _V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._limit:
            self.popitem(last=False)
        return value


class Board:
    """The open findings. Several causes, such as two pids, may hold up one code and subject."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._open: dict[Hashable, Finding] = {}

    def holds(self, cause: Hashable) -> bool:
        return cause in self._open

    def report(
        self,
        cause: Hashable,
        code: str,
        subject: str,
        summary: str,
        lines: Iterable[Observation],
        began: float,
        notes: Iterable[str] = (),
    ) -> None:
        cited = [line.cite() for line in sorted(dict.fromkeys(lines), key=lambda line: line.time)]
        if len(cited) > MAX_EVIDENCE:
            del cited[MAX_EVIDENCE // 2 : -MAX_EVIDENCE // 2]
        found = Finding(code, subject, scrub(summary), (*cited, *map(scrub, notes)), began)
        before = self._open.get(cause)
        if before and (before.code, before.subject) != (code, subject):
            self.clear(cause, began, withdrawn=True)
        if len(self._open) >= MAX_OPEN and cause not in self._open:
            self.clear(next(iter(self._open)), began)
        if found != before:
            self._open[cause] = found
            self.changes.append(found)

    def clear(self, cause: Hashable, now: float, *, withdrawn: bool = False) -> None:
        if gone := self._open.pop(cause, None):
            name = gone.code, gone.subject
            if all((other.code, other.subject) != name for other in self._open.values()):
                self.changes.append(Cleared(*name, now, withdrawn))


def on(host: str, name: str) -> str:
    """A finding's subject."""
    return f"{name} on {host}" if host else name


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
