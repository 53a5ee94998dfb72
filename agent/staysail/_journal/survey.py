"""Reads a state folder as it stands, for ``staysail status``.

It writes nothing, and takes no lock that would turn a starting daemon away. Agents may be at work
in the folder meanwhile, so a file can vanish or be half written.
"""

import contextlib
import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import unquote

from .._errors import ProtocolError
from .._protocol.messages import Holding, from_map
from .formats import MARKER, RECORD, NewerFormatError, scan, seed_of
from .orphans import RingFile, opened_ring, owners_rings
from .slots import is_running, slot_name, slot_numbers
from .stream import StreamFolder, load_label, read_file, streams_in

T = TypeVar("T")

_LOCK = re.compile(r"\d+\.(lock|alive)")


@dataclass
class StreamReport:
    """``first`` to ``last`` are the numbers held. ``in_ring`` events are in no segment yet."""

    stream: str
    first: int
    last: int
    records: int
    in_ring: int
    unsent: int
    damaged_bytes: int
    size_bytes: int


@dataclass
class FindingReport:
    code: str
    summary: str
    severity: str = "warning"
    subject: str = ""
    advice: str = ""
    evidence: list[str] = field(default_factory=list)
    since: datetime | None = None


@dataclass
class SlotReport:
    """``state`` is running, stopped, crashed or unknown. The rest is as the agent last saved it."""

    name: str
    path: str
    state: str = "unknown"
    epoch: int = 0
    pid: int = 0
    last_seen: datetime | None = None
    link: str = ""
    broker: str = ""
    last_error: str = ""
    backlog: int = 0
    losses: dict[str, int] = field(default_factory=dict)
    journal: str = ""
    streams: list[StreamReport] = field(default_factory=list)
    findings: list[FindingReport] = field(default_factory=list)
    #: What is broken or cannot be read, beyond the streams' damaged bytes.
    damage: list[str] = field(default_factory=list)
    #: Journals of a later release, which this one leaves alone.
    newer: list[str] = field(default_factory=list)


def survey(path: str) -> list[SlotReport]:
    """Every slot under a state folder, or under one name's. Raises OSError for ``path`` itself."""
    reports: list[SlotReport] = []
    for folder in agent_folders(path):
        name = unquote(os.path.basename(folder))
        try:
            reports += _survey_name(name, folder) if _is_agents(folder) else []
        except FileNotFoundError:
            continue
        except OSError as error:
            reports.append(SlotReport(name, folder, damage=[_unreadable(error, folder)]))
    return reports


def agent_folders(path: str) -> list[str]:
    """The folders that may be agents' in a state folder, or ``path`` itself if it is one."""
    path = os.path.abspath(path)
    if _is_agents(path):
        return [path]
    with os.scandir(path) as entries:
        return sorted(e.path for e in entries if e.is_dir() and not e.name.startswith("."))


def _is_agents(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return any(
            (_LOCK.fullmatch(entry.name) and entry.is_file())
            or (entry.name.isdigit() and os.path.isfile(os.path.join(entry.path, "run")))
            for entry in entries
        )


def _unreadable(error: OSError, path: str) -> str:
    return f"cannot read {error.filename or path}: {error.strerror or error}"


def _survey_name(name: str, folder: str) -> list[SlotReport]:
    rings = owners_rings(folder)
    reports = [_survey_slot(name, folder, number, rings) for number in slot_numbers(folder)]
    reports = reports or [SlotReport(name, folder)]
    for stream, path in rings.items():
        with (
            contextlib.suppress(OSError, ProtocolError, NewerFormatError),
            opened_ring(path) as file,
        ):
            if file and os.path.samefile(str(file.label().get("folder", "")), folder):
                _add_stray(reports, folder, stream, file)
    aside = sorted(entry for entry in os.listdir(folder) if entry.startswith("newer-"))
    reports[0].newer += [os.path.join(folder, entry) for entry in aside]
    return reports


def _add_stray(reports: list[SlotReport], folder: str, stream: str, file: RingFile) -> None:
    """A ring with no folder: its process died before it had made one, or could not make one."""
    about, remains = from_map(Holding, file.label()), file.remains(0)
    count = sum(1 for _ in scan(remains.records, seed_of(stream)))
    if count and not any(os.path.isdir(f"{folder}/{n}/{stream}") for n in slot_numbers(folder)):
        report = next((each for each in reports if each.name == about.agent), reports[0])
        report.streams.append(StreamReport(stream, *remains[:2], 0, count, count, 0, 0))
        report.backlog += count


def _typed(run: dict[str, Any], name: str, default: T) -> T:
    value = run.get(name)
    return value if type(value) is type(default) else default


def _survey_slot(name: str, folder: str, number: int, rings: dict[str, str]) -> SlotReport:
    report = SlotReport(slot_name(name, number), os.path.join(folder, str(number)))
    try:
        # Asked on both sides of the read, so that neither a start nor an exit looks like a crash.
        running = is_running(folder, number)
        report.state = "running" if running else "unknown"
        run = _label(report, "run", os.path.join(report.path, "run"))
        if running or is_running(folder, number):
            report.state = "running"
        elif run:
            report.state = "stopped" if run.get("goodbye") else "crashed"
        _take_run(report, run)
        folders = []
        for stream in streams_in(report.path):
            with contextlib.suppress(FileNotFoundError):
                folders.append(StreamFolder.load(os.path.join(report.path, stream), report.name))
        for each in sorted(folders, key=lambda each: each.about.started):
            _label(report, "about", os.path.join(each.path, "about"))
            with opened_ring(rings.get(each.about.stream)) as file:
                report.streams.append(_survey_stream(report, each, file, run))
        # The run's own figure can be older than the streams'.
        report.backlog = sum(stream.unsent for stream in report.streams)
    except NewerFormatError:
        report.newer.append(report.path)
    except OSError as error:
        report.damage.append(_unreadable(error, report.path))
    return report


def _label(report: SlotReport, kind: str, path: str) -> dict[str, Any]:
    existed = os.path.lexists(path)  # on both sides of the read, as it may be coming or going
    content = load_label(kind, path)
    if content is None and existed and os.path.lexists(path):
        report.damage.append(f"{path} is damaged")
    return content or {}


def _take_run(report: SlotReport, run: dict[str, Any]) -> None:
    for name in ("epoch", "pid", "link", "broker", "last_error", "backlog", "losses", "journal"):
        setattr(report, name, _typed(run, name, getattr(report, name)))
    report.losses = {why: count for why, count in report.losses.items() if type(count) is int}
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
        report.last_seen = datetime.fromtimestamp(run["seen"], UTC)
    if report.state == "stopped":
        return
    for saved in _typed(run, "findings", list[Any]()):
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            found = FindingReport(str(saved["code"]), str(saved["summary"]), str(saved["severity"]))
            found.subject, found.advice = str(saved["subject"]), str(saved["advice"])
            found.evidence = list(map(str, saved["evidence"]))
            found.since = datetime.fromtimestamp(saved["since"], UTC)
            report.findings.append(found)
    if (more := _typed(run, "open_findings", 0) - len(report.findings)) > 0:
        summary = f"{more} more findings are open; `staysail get staysail.finding` has them all"
        report.findings.append(FindingReport("more-findings", summary, "notice"))


def _without_open_write(folder: StreamFolder) -> None:
    """Have the last segment read as it would be without a record that is only partly there."""
    segment = folder.segments[-1]
    try:
        data = read_file(os.path.join(folder.path, f"{segment.first:012d}.seg"))
    except FileNotFoundError:
        data = b""
    ends = (end for _, _, end in scan(data, seed_of(folder.about.stream)))
    end = max(ends, default=data.find(b"\n") + 1)
    tail = data[end:]
    unfinished = len(tail) < RECORD.size or (
        tail[0] == MARKER and RECORD.size + (RECORD.unpack_from(tail)[0] >> 8) > len(tail)
    )
    segment.unwritten = data[:end] if unfinished or not end else data


def _survey_stream(
    report: SlotReport, folder: StreamFolder, file: RingFile | None, run: dict[str, Any]
) -> StreamReport:
    about = folder.about
    live = report.state == "running" and not about.end
    # A write that a crash cut short is no damage either, while the ring still has its records.
    if folder.segments and (file or live):
        _without_open_write(folder)
    records, highest, damaged = folder.census()
    last, in_ring = max(highest, about.last), 0
    first = folder.segments[0].first if folder.segments else last + 1
    if file and not live:
        file.label()
        remains = file.remains(highest)
        in_ring = sum(1 for _ in scan(remains.records, seed_of(about.stream)))
        first, last = min(first, remains.first) if in_ring else first, max(last, remains.last)
    elif report.state == "stopped" and about.stream == run.get("stream"):
        # Dropped events use up numbers too, and only the latest run's are on record.
        absent = last + 1 - about.first - records - sum(report.losses.values())
        if absent > 0 and not damaged:
            report.damage.append(f"{absent} events are gone from the segments in {folder.path}")
    size = sum(segment.size for segment in folder.segments)
    # A live stream's segments run ahead of what it has saved of its sending.
    unsent = max(0, (about.last if live else last) - about.sent)
    return StreamReport(about.stream, first, last, records, in_ring, unsent, damaged, size)
