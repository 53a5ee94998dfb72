"""Files to one sequence of observations in the order of time, and what the rules make of it.

Lines may come in any order and their year may be unknown until the end, so those that matter wait
in a temporary database, which sorts on disk.
"""

import io
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .blocks import ERRORS, blocks
from .dates import to_epoch
from .findings import Change, Cleared, Finding, Observation
from .rules import Rules
from .scanner import Log, Scanner, daemon_of
from .stamps import Splitter
from .thresholds import Thresholds

#: For each code. Later ones are only counted.
MAX_FINDINGS = 200
# What rotation, packing and saving add to a log's name.
_SUFFIXES = re.compile(r"(?:[._-](?:old|gz|bz2|xz|txt|log|slot[\d_]+|testing|\d[\dT-]*))+$")


@dataclass
class Reading:
    """How one file went."""

    recognised: bool
    damage: str  #: why it could not be read to its end
    untimed: int  #: lines that matter, but whose time cannot be read
    first_untimed: int
    day_first: bool


@dataclass
class Diagnosis:
    #: Each with the time of its end, if the logs show one.
    findings: list[tuple[Finding, float | None]] = field(default_factory=list)
    omitted: Counter[str] = field(default_factory=Counter)


class Timeline:
    """Raises ValueError for a bad *time_format*, and sqlite3.Error if temporary space runs out."""

    def __init__(self, time_format: str | None = None) -> None:
        self._splitter = Splitter(time_format)
        self._logs: dict[Log, tuple[int, str]] = {}
        self.entries = 0
        self._db = sqlite3.connect("")
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("CREATE TABLE entry (log, time, floating, number, daemon, header, text)")

    def close(self) -> None:
        self._db.close()

    def read(
        self, name: str, file: io.BufferedReader, advanced: Callable[[], None] = lambda: None
    ) -> Reading:
        """Add a file. *advanced* is called after each block."""
        scanner = Scanner(name, os.fstat(file.fileno()).st_mtime, self._splitter)
        damage, logs = "", self._logs
        try:
            for entries in scanner.scan(blocks(file)):
                if scanner.recognised and entries:
                    for log in scanner.logs.values():
                        logs.setdefault(log, (len(logs), name))
                    rows = [(logs[entry[0]][0], *entry[1:]) for entry in entries]
                    self._db.executemany("INSERT INTO entry VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                    self.entries += len(rows)
                advanced()
        except ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error)
            damage = "it is cut short" if isinstance(error, EOFError) else cause
        day_first = any(log.calendar.day_first for log in scanner.logs.values())
        return Reading(
            scanner.recognised, damage, scanner.untimed, scanner.first_untimed, day_first
        )

    def _hosts(self) -> dict[Log, str]:
        """Logs are from one host, unless one daemon has logs in two folders or under two names."""
        labels, seen = {}, set()
        for log, (_, path) in self._logs.items():
            folder, name = os.path.split(log.name)
            if log.name != path and not folder:
                folder = os.path.dirname(path)
            rest = _SUFFIXES.sub("", daemon_of(name)[1]).strip("._- ") if log.named else ""
            labels[log] = os.path.normpath(os.path.join(os.path.abspath(folder), rest))
            if log.first is not None and (daemon := log.named or log.daemon) not in ("", "starter"):
                seen.add((daemon, labels[log]))
        if len(seen) == len({daemon for daemon, _ in seen}):
            return dict.fromkeys(labels, "")
        common = os.path.commonpath(list(labels.values()))
        common = os.path.dirname(common) if common in labels.values() else common
        return {log: os.path.relpath(label, common) for log, label in labels.items()}

    def observations(self) -> Iterator[Observation]:
        calendars = [log.calendar for log in self._logs]
        near = max(
            (each.last for each in calendars if each.last and not each.floating), default=None
        )
        shifts = {log: log.calendar.settle(near) for log in self._logs}
        # Within one second, a rotated file comes before its successor.
        ranked = sorted(shifts, key=lambda log: (log.calendar.last or 0) + _late(log, shifts[log]))
        self._db.execute("CREATE TABLE log (id INTEGER PRIMARY KEY, shift, rank)")
        ranks = [(self._logs[log][0], shifts[log], rank) for rank, log in enumerate(ranked)]
        self._db.executemany("INSERT INTO log VALUES (?, ?, ?)", ranks)
        hosts = self._hosts()
        sources = [(hosts[log], path) for log, (_, path) in self._logs.items()]
        rows = self._db.execute(
            "SELECT time + floating * shift AS moment, id, number, daemon, header, text"
            " FROM entry JOIN log ON id = entry.log ORDER BY moment, rank, number"
        )
        # A reply quotes the lines of a mail again, and an excerpt repeats those of its log.
        current, seen = None, set[tuple[str, str, str]]()
        for moment, log, number, daemon, header, text in rows:
            host, path = sources[log]
            if moment != current or len(seen) > 10_000:
                current, epoch = moment, to_epoch(moment)
                seen.clear()
            if text.startswith(("Shadow pid", "Started shadow", "The ")):
                if (key := (host, daemon, text)) in seen:
                    continue
                seen.add(key)
            yield Observation(epoch, text, daemon, host, f"{path}:{number}", header)


def _late(log: Log, shift: int) -> int:
    return shift if log.calendar.floating else 0


def diagnose(observations: Iterable[Observation], limits: Thresholds) -> Diagnosis:
    rules, result = Rules(limits), Diagnosis()
    kept: dict[int, tuple[Finding, float | None]] = {}
    numbers: dict[tuple[str, str], int] = {}
    counts, serial = Counter[str](), 0

    def changes() -> Iterator[Change]:
        for line in observations:
            yield from rules.feed(line)
        yield from rules.finish()

    for change in changes():
        key = change.code, change.subject
        if isinstance(change, Cleared):
            number = numbers.pop(key)
            counts[change.code] -= change.withdrawn
            if number in kept and change.withdrawn:
                del kept[number]
            elif number in kept:
                kept[number] = kept[number][0], change.time
        elif key not in numbers:
            numbers[key] = serial = serial + 1
            counts[change.code] += 1
            if counts[change.code] <= MAX_FINDINGS:
                kept[serial] = change, None
        elif numbers[key] in kept:
            kept[numbers[key]] = change, None
    result.findings = sorted(kept.values(), key=lambda each: each[0].time)
    result.omitted = counts - Counter(found.code for found, _ in result.findings)
    return result
