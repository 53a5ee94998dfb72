"""Finds the messages that matter in one file, without parsing the lines that do not."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .dates import Calendar, to_civil
from .messages import KEYWORDS, MAX_MESSAGE, Message, classify, daemon_name
from .stamps import Line, Splitter

#: A file this small may have been pasted together, and every line of it is read.
_SMALL = 1 << 17
#: The most lines that one message is wrapped over.
_WRAPS = 6
_MAX_LOGS = 256
_LOG_NAME = re.compile(
    r"(master|sched|shadow|starter|start|negotiator|collector|match|sharedport)d?[ _.-]?log",
    re.IGNORECASE,
)
_DAEMONS = {"sched": "schedd", "start": "startd", "match": "negotiator"}
_OURS = re.compile(
    r"(?i:condor|daemon ?core|classad|schedd|startd\b|negotiat|collector|\bprocd\b|ProcAPI)"
    r"|\(pid:\d+\)|\(D_[A-Z]|\bslot\d|<[\d.]+:\d+[?>]|\(\d+\.\d+\) ?\(\d+\):|[Ss]hadow (?:pid|for)"
    r"|TransferQueue|Active Workers|Sent ad to|Got SIGHUP|Sent SIGHUP|Preen|Got ads:"
)
# A timestamp in the middle of a line, and the line end that is put before it and not counted.
_INLINE = re.compile(rb"(?<=[^\w/\n])(?=(\d\d?/\d\d?(?:/\d{2,4})? \d\d:\d\d:\d\d ) *[A-Z*(])")
_BREAK = b"\0\n"
#: Words that are a message wherever they stand, so that passing over them could hide an incident.
_GRAVE = "reaped", "hung", "missing", "overdue", "dump", "shadow_exited", "negotiated"
_FAILURE = re.compile(rb"with status (?:4|107)\b")
_SHADOW = re.compile(r"\(\d+\.\d+\) ?\(\d+\):")


def daemon_of(name: str) -> tuple[str, str]:
    """The daemon whose log has this file name, if any, and the rest of the name."""
    if found := _LOG_NAME.search(name):
        word = found[1].lower()
        return _DAEMONS.get(word, word), name[: found.start()] + name[found.end() :]
    return "", name


@dataclass(eq=False)
class Log:
    """The lines of a file, or those of them that grep took from one log."""

    name: str
    calendar: Calendar
    named: str  #: the daemon, by the name
    daemon: str = ""  #: the daemon, by the lines so far
    #: Whether the last line had (pid:N). None before an excerpt's first line.
    tagged: bool | None = None
    first: float | None = None
    header: str = ""  #: the last one that was read


class Entry(NamedTuple):
    log: Log
    time: float
    floating: bool
    number: int
    daemon: str
    header: str
    text: str


class Scanner:
    def __init__(self, name: str, modified: float, splitter: Splitter) -> None:
        self._name, self._modified, self._splitter = name, modified, splitter
        self.logs: dict[str, Log] = {}
        self.recognised = False
        #: Lines that matter, but have no timestamp that can be read: how many, and the first.
        self.untimed, self.first_untimed = 0, 0
        self._lines = 0

    def scan(self, blocks: Iterable[bytes]) -> Iterator[list[Entry]]:
        held = b""
        try:
            for block in blocks:
                # The last message may go on in the next block.
                block = held + block
                cut = self._last_stamped(block, len(block)) if len(block) > _SMALL else len(block)
                if cut is None or len(block) - cut > _SMALL:
                    cut = len(block)
                block, held = block[:cut], block[cut:]
                yield self._block(block)
        except Exception:
            yield self._block(held)
            raise
        yield self._block(held)

    def _line(self, block: bytes, start: int) -> tuple[Line, int]:
        end = block.index(b"\n", start) + 1
        data = block[start : min(end, start + MAX_MESSAGE)].removesuffix(_BREAK)
        return self._splitter.split(data.decode(errors="replace")), end

    def _break(self, found: re.Match[bytes]) -> bytes:
        """Mail runs lines together, and quotes them in a sentence or after a name."""
        after = b" ".join(found.string[found.start() : found.start() + 200].split())
        if not any(word in after for word in KEYWORDS):  # a job's log has such timestamps too
            return b""
        before = found.string[max(found.start() - MAX_MESSAGE, 0) : found.start()]
        line = (before.rpartition(b"\n")[2] + found[1]).decode(errors="replace")
        return b"" if self._splitter.split(line + "x").text == "x" else _BREAK

    def _last_stamped(self, block: bytes, start: int, floor: int = 0) -> int | None:
        """Where the nearest line before *start* with a timestamp begins."""
        for _ in range(_WRAPS):
            if start <= floor:
                break
            start = block.rfind(b"\n", 0, start - 1) + 1
            if self._line(block, start)[0].stamp:
                return start
        return None

    def _hits(self, block: bytes) -> list[int]:
        """Where the lines that are worth reading begin."""
        if len(block) <= _SMALL:
            return [0, *(found.end() for found in re.finditer(b"\n", block[:-1]))]
        find, before = block.find, block.rfind
        # The first and last lines tell what the file is, and how time passes in it.
        starts = {0, before(b"\n", 0, -1) + 1}
        if not self.recognised:
            starts.update(found.end() for found in re.finditer(b"\n", block[:-1][:8192]))
        for word in KEYWORDS:
            at = find(word)
            while at >= 0:
                starts.add(before(b"\n", 0, at) + 1)
                at = find(word, find(b"\n", at))
        for failure in _FAILURE.finditer(block):
            if (at := find(b"Match record", failure.end(), failure.end() + 1000)) >= 0:
                starts.add(before(b"\n", 0, at) + 1)
        return sorted(starts)

    def _block(self, block: bytes) -> list[Entry]:
        entries: list[Entry] = []
        last: Entry | None = None
        done = counted = 0
        if mail := len(block) <= _SMALL and not daemon_of(os.path.basename(self._name))[0]:
            block = _INLINE.sub(self._break, block)
        for hit in self._hits(block) if block else ():
            while hit >= done:
                line, end = self._line(block, start := hit)
                if not line.stamp and hit > done:
                    if (head := self._last_stamped(block, hit, done)) is not None:
                        line, end = self._line(block, start := head)
                self._lines += block.count(b"\n", counted, start)
                self._lines -= mail and block.count(_BREAK, counted, start)
                counted = start
                text = " ".join(line.text.split())
                if not (message := classify(text)) and line.stamp:
                    message, end = self._unwrap(block, text, end)
                if entry := self._entry(line, message.parts.string if message else text, message):
                    if message:
                        entries.append(entry)
                    last = None if message else entry
                done = end
        self._lines += block.count(b"\n", counted) - (mail and block.count(_BREAK, counted))
        return [*entries, last] if last else entries

    def _unwrap(self, block: bytes, text: str, end: int) -> tuple[Message | None, int]:
        """Join the lines that follow: mail wraps between words, and a terminal anywhere."""
        joined, after = [text], end
        for _ in range(_WRAPS):
            if after == len(block):
                break
            line, after = self._line(block, after)
            if line.stamp or line.file or not line.text:
                break
            more = " ".join(line.text.split())
            joined = [
                (each.removesuffix("=") if not gap else each) + gap * bool(each) + more
                for each in joined[:8]
                for gap in (" ", "")
            ]
            for each in joined:
                if message := classify(each[:MAX_MESSAGE]):
                    return message, after
        return None, end

    def _log(self, name: str) -> Log:
        if name not in self.logs and len(self.logs) >= _MAX_LOGS:
            name = ""
        if name not in self.logs:
            named = daemon_of((name or self._name).replace("\\", "/").rpartition("/")[2])[0]
            self.logs[name] = Log(name or self._name, Calendar(self._modified), named, named)
        return self.logs[name]

    def _entry(self, line: Line, text: str, message: Message | None) -> Entry | None:
        log = self.logs.get(line.file) or self._log(line.file)
        calendar, before = log.calendar, log.calendar.last
        if line.stamp:
            moment = before
            if line.header != log.header:  # a busy daemon writes many lines in a second
                moment = calendar.read(line.stamp, as_told=line.stamp.re in self._splitter.own)
                log.header = "" if moment is None else line.header
        elif message and message.kind == "dump":
            moment = self._dump_time(calendar, message)
        else:
            moment = None
            if len(text) < 100 and (named := daemon_of(text)[0]):
                log.daemon, log.tagged = named, None  # a heading, such as "==> SchedLog <=="
        if moment is None:
            if message or any(self._hidden(text)):
                self._pass_over()
            return None
        if not message and any(kind in _GRAVE for kind in self._hidden(text)):
            self._pass_over()  # only a part of its header was read
        if not self.recognised:
            self.recognised = bool(message or _OURS.search(line.header + text))
        if line.stamp:
            # One excerpt ends and another begins where time runs backwards or the form changes.
            tagged = "(pid:" in line.header
            if before is not None and log.tagged is not None:
                if moment < before - 5 or tagged != log.tagged:
                    log.daemon = log.named
            log.tagged = tagged
        if message and message.daemon:
            log.daemon = message.daemon
        elif message and message.kind in ("banner", "exiting"):
            log.daemon = daemon_name(message.parts["name"])
        daemon = "shadow" if "):" in line.header and _SHADOW.search(line.header) else log.daemon
        if log.first is None:
            log.first = moment
        floating = calendar.floating and calendar.last is not None
        return Entry(log, moment, floating, self._lines + 1, daemon, line.header, text)

    def _dump_time(self, calendar: Calendar, message: Message) -> float:
        """Its own timestamp is in no zone, so it counts only if it fits the line before."""
        own = to_civil(int(at)) if (at := message.parts["at"]) else None
        if calendar.last is None:
            return own or to_civil(self._modified)
        return own if own and 0 <= own - calendar.last < 1800 else calendar.last

    def _pass_over(self) -> None:
        self.untimed += 1
        self.first_untimed = self.first_untimed or self._lines + 1

    @staticmethod
    def _hidden(text: str) -> Iterator[str]:
        """The kinds of messages that stand behind something that is no timestamp that we know."""
        encoded = text.encode()
        if any(word in encoded for word in KEYWORDS):
            for found in re.finditer(r"(?<![A-Za-z*])[A-Z*]", text[:120]):
                if message := classify(text[found.start() :]):
                    yield message.kind
