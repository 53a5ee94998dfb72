"""``staysail condor diagnose``: the incidents in daemon logs, with no pool, broker or bindings."""

import contextlib
import os
import sqlite3
import stat
import textwrap
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import click
import msgspec.inspect
import msgspec.structs
from rich.console import Console
from rich.progress import Progress

from staysail_plugins.condor.incidents import Finding, Observation, Thresholds
from staysail_plugins.condor.incidents import timeline as timelines
from staysail_plugins.condor.incidents.scanner import daemon_of

from ... import settings
from ..._errors import FailedError, InvalidValueError
from .. import options, output, wording
from ..exits import Exit

_HINT = "give its DEBUG_TIME_FORMAT with --time-format"


class _Input(NamedTuple):
    path: str
    size: int
    required: bool  #: a log folder holds other things too


class _Run:
    """Reads the inputs. What goes wrong is told at the end, when the progress bar has gone."""

    def __init__(self, timeline: timelines.Timeline, progress: Progress) -> None:
        self._timeline, self._progress = timeline, progress
        self._seen: set[tuple[int, int]] = set()
        self.errors: list[str] = []
        #: Why finding nothing would prove nothing.
        self.doubts: list[str] = []
        self.notes: list[str] = []
        self.files = 0

    def read(self, paths: tuple[str, ...]) -> None:
        listed = [(path, list(self._list(path))) for path in dict.fromkeys(paths)]
        total = sum(each.size for _, inputs in listed for each in inputs)
        self._task = self._progress.add_task("Reading", total=total or None)
        for path, inputs in listed:
            before = self.files, len(self.errors)
            skipped = [each.path for each in inputs if not self._read(each)]
            if os.path.isdir(path) and before == (self.files, len(self.errors)):
                self.errors.append(f"{path}: there is no HTCondor daemon log in this folder")
            elif skipped:
                names = ", ".join(os.path.relpath(each, path) for each in skipped[:5])
                more = f" and {len(skipped) - 5:,} more" * (len(skipped) > 5)
                self.notes.append(f"{path}: left out, as no daemon logs: {names}{more}")

    def _list(self, path: str) -> Iterator[_Input]:
        if path == "-" or not os.path.isdir(path):
            yield _Input(path, os.path.getsize(path) if os.path.isfile(path) else 0, True)
            return
        for folder, folders, names in os.walk(path, onerror=self._unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                full = os.path.join(folder, name)
                with contextlib.suppress(FileNotFoundError):  # rotated meanwhile
                    # A log folder has the procd's pipes in it, and opening one would block.
                    if os.path.isfile(full) and not name.startswith((".", "core.")):
                        if size := os.path.getsize(full):
                            yield _Input(full, size, daemon_of(name)[0] in ("master", "schedd"))

    def _unreadable(self, error: OSError, path: str = "") -> None:
        self.errors.append(f"cannot read {path or error.filename}: {error.strerror}")

    def _read(self, source: _Input) -> bool:
        """False if it is passed over."""
        piped = source.path == "-"
        name = "(stdin)" if piped else os.fsencode(source.path).decode(errors="replace")
        base = self._progress.tasks[self._task].completed
        try:
            with open(0 if piped else source.path, "rb", closefd=not piped) as file:
                status = os.fstat(file.fileno())
                if stat.S_ISCHR(status.st_mode):
                    raise OSError(0, "it is a terminal or a device")
                if (identity := (status.st_dev, status.st_ino)) in self._seen:
                    self.files += 0 if source.required else 1
                    return True
                self._seen.add(identity)

                def advanced() -> None:
                    done = min(file.tell(), source.size) if source.size else 0
                    self._progress.update(self._task, completed=base + done)

                reading = self._timeline.read(name, file, advanced)
        except OSError as error:
            self._unreadable(error, name)
            return True
        return self._judge(name, reading, source.required)

    def _judge(self, name: str, reading: timelines.Reading, required: bool) -> bool:
        if reading.damage:
            self.doubts.append(f"{name} was read only in part: {reading.damage}")
        if reading.untimed:
            lines = wording.counted(reading.untimed, "line")
            problem = f"{name}:{reading.first_untimed}: cannot read the time of {lines}; {_HINT}"
            (self.doubts if reading.recognised else self.errors).append(problem)
        elif not reading.recognised and required:
            self.errors.append(
                f"{name}: nothing in it is recognised as an HTCondor daemon's log; "
                f"if it is one, {_HINT}"
            )
        elif not reading.recognised:
            return False
        if reading.day_first:
            self.notes.append(f"{name} seems to put the day before the month; to be sure, {_HINT}")
        self.files += reading.recognised
        return True

    def observations(self) -> Iterator[Observation]:
        self._progress.reset(self._task, total=self._timeline.entries, description="Judging")
        for number, line in enumerate(self._timeline.observations()):
            if not number % 4096:
                self._progress.update(self._task, completed=number)
            yield line


def _thresholds(command: Callable[..., Any]) -> Callable[..., Any]:
    described: Any = msgspec.inspect.type_info(Thresholds)
    for field in reversed(described.fields):
        timed, kind = isinstance(field.default, float), field.type.type
        command = click.option(
            "--" + field.name.replace("_", "-"),
            type=options.Seconds() if timed else click.IntRange(kind.ge, kind.le),
            default=int(field.default),
            show_default=True,
            help=field.type.extra_json_schema["description"],
        )(command)
    return command


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


def _record(found: Finding, ended: float | None) -> dict[str, Any]:
    return {
        "finding": found.code,
        "subject": found.subject,
        "severity": found.severity,
        "summary": found.summary,
        "since": datetime.fromtimestamp(found.time, UTC),
        "cleared": ended and datetime.fromtimestamp(ended, UTC),
        "evidence": found.evidence,
        "advice": found.advice,
    }


def _show(findings: list[tuple[Finding, float | None]]) -> None:
    advised = set()
    for found, ended in findings:
        when = f"{_moment(found.time):%Y-%m-%d %H:%M:%S}"
        output.line(f"{when}  {found.code} ({found.severity}): {found.subject}")
        output.line(f"  {found.summary[0].upper()}{found.summary[1:]}.")
        for line in found.evidence:
            output.line(f"    {line}")
        if ended:
            output.line(f"  Cleared at {_moment(ended):%Y-%m-%d %H:%M:%S}.")
        if found.code not in advised:
            advised.add(found.code)
            for line in textwrap.wrap(f"What to do: {found.advice}", 96, break_on_hyphens=False):
                output.line(f"  {line}")
        output.line()


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--time-format", metavar="FORMAT", help="The logs' DEBUG_TIME_FORMAT, if it is an unusual one."
)
@_thresholds
@options.as_json
def diagnose(files: tuple[str, ...], time_format: str | None, as_json: bool, **given: Any) -> Exit:
    """Name the incidents in HTCondor daemon logs, merged into one timeline.

    FILE is a log, an excerpt, a folder of logs, or - for stdin. Put each host's logs in a
    folder of its own. Exits 1 if something is found, and 2 if a file is not understood.
    """
    limits = settings.read(Thresholds, given)
    try:
        timeline = timelines.Timeline(time_format)
    except ValueError as error:
        raise InvalidValueError(f"--time-format: {error}") from None
    progress = Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
        disable=not os.isatty(2),
    )
    run = _Run(timeline, progress)
    try:
        with contextlib.closing(timeline), progress:
            run.read(files)
            result = timelines.diagnose(run.observations(), limits)
    except sqlite3.Error as error:
        raise FailedError(
            "failed", f"cannot sort the lines in $TMPDIR or /var/tmp: {error}"
        ) from None
    if as_json:
        all(output.json_line(_record(*each)) for each in result.findings)
    else:
        _show(result.findings)
    omitted = [
        f"{count:,} later {code} findings are not shown" for code, count in result.omitted.items()
    ]
    for text in (*run.notes, *omitted, *run.doubts, *run.errors):
        output.notice(text)
    if run.errors or (run.doubts and not result.findings):
        return Exit.USAGE
    if not as_json:
        count = len(result.findings) + result.omitted.total()
        said = wording.counted(count, "finding") if count else "No findings"
        output.line(f"{said} in {wording.counted(run.files, 'file')}.")
    return Exit.FAILED if result.findings else Exit.DONE
