"""``crash`` and ``crash-at-exit``."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

from .base import Rule
from .findings import Observation, Recent, on
from .messages import daemon_name
from .processes import TRANSIENT, Parts, Process

# Those for which a daemon dumps its stack. SIGKILL is somebody's decision, not a crash.
_FAULTS = {f"signal {number}" for number in (4, 6, 7, 8, 11)}


@dataclass(eq=False)
class _Crash:
    process: Process
    lines: list[Observation] = field(default_factory=list)
    how: str = "dumped its stack"
    stop: Observation | None = None
    series: "_Series | None" = None


@dataclass(eq=False)
class _Series:
    """The crashes of a daemon that has not stayed up in between."""

    began: float
    crashes: deque[_Crash] = field(default_factory=lambda: deque(maxlen=8))
    count: int = 0
    back: float | None = None
    #: What the master starts again, which need not be called as in DAEMON_LIST.
    program: str = ""


class Crashes(Rule):
    @cached_property
    def _known(self) -> Recent[Process, _Crash]:
        return Recent(256)

    @cached_property
    def _series(self) -> dict[tuple[str, str, str], _Series]:
        return {}

    def on_dump(self, line: Observation, parts: Parts) -> None:
        process = self.processes.of(line, parts)
        process.name = process.name or line.daemon
        self._crashed(process, line)

    def on_reaped(self, line: Observation, parts: Parts) -> None:
        death = parts["death"] or ""
        if death in _FAULTS or death.startswith("exception"):
            self._crashed(self.processes.of(line, parts), line, f"died of {death}")

    def on_all_gone(self, line: Observation, parts: Parts) -> None:
        # An excerpt may begin after the order to stop, and this is then the first sign of it.
        for crash in list(self._known.values()):
            last = crash.lines[-1]
            if last is crash.process.reaped and last.host == line.host and not crash.stop:
                if line.time - last.time <= 2 and not self._ordered_later(crash, line):
                    crash.stop = line
                    self._file(crash)

    def _ordered_later(self, crash: _Crash, gone: Observation) -> bool:
        return crash.process.started is not None or (
            self.processes.stopping(gone.host, "master", gone.time) is not gone
        )

    def on_restarting(self, line: Observation, parts: Parts) -> None:
        for series in self._series.values():
            ended = series.crashes[-1].process.reaped
            if ended and ended.host == line.host and line.time - ended.time <= 2:
                series.program = series.program or daemon_name(parts["path"])

    def on_spawned(self, line: Observation, parts: Parts) -> None:
        self._returned(line, daemon_name(parts["path"]))

    def on_banner(self, line: Observation, parts: Parts) -> None:
        if line.daemon not in TRANSIENT:
            self._returned(line, line.daemon)

    def _returned(self, line: Observation, name: str) -> None:
        for (_, host, label), series in self._series.items():
            if host == line.host and name in (label, series.program):
                series.back = line.time

    def tick(self, now: float) -> None:
        for key, series in list(self._series.items()):
            if series.back is not None and now - series.back >= self.limits.settled_after:
                del self._series[key]
                self.board.clear(key, series.back + self.limits.settled_after)

    def _crashed(self, process: Process, line: Observation, how: str = "") -> None:
        if process.hung:  # NOT_RESPONDING_WANT_CORE: the master aborted it
            return
        if known := self._known.get(process):
            # An order to stop that came between its dump and its end did not cause it.
            known.stop = known.stop or process.exited
        crash = known or self._known.put(process, _Crash(process))
        if not known or (how and self._undated(crash)):
            crash.stop = crash.stop or self.processes.stop_of(process, line.time)
        crash.lines = [*crash.lines[:3], line]
        crash.how = how or crash.how
        self._file(crash)

    @staticmethod
    def _undated(crash: _Crash) -> bool:
        """A dump has no timestamp of its own, so it may be later than it seems."""
        return not crash.lines[0].header

    def _file(self, crash: _Crash) -> None:
        process = crash.process
        key = "crash-at-exit" if crash.stop else "crash", process.host, process.label
        for old, series in list(self._series.items()):
            if series is crash.series and old != key and crash in series.crashes:
                series.crashes.remove(crash)
                series.count -= 1
                crash.series = None
                if series.crashes:
                    self._report(old)
                else:
                    del self._series[old]
                    self.board.clear(old, series.began, withdrawn=True)
        if crash.series is None:
            if len(self._series) >= 256 and key not in self._series:
                del self._series[oldest := next(iter(self._series))]
                self.board.clear(oldest, crash.lines[-1].time)
            crash.series = series = self._series.setdefault(key, _Series(crash.lines[0].time))
            series.crashes.append(crash)
            series.count += 1
        if self._series.get(key) is crash.series:
            # Nobody restarts a shadow or a starter under its name, nor a daemon's forked worker.
            brief = process.name in TRANSIENT or self._is_worker(process)
            crash.series.back = crash.lines[0].time if brief else None
            self._report(key)

    def _is_worker(self, process: Process) -> bool:
        daemon = self.processes.latest(process.host, process.name)
        return bool(daemon and daemon is not process and not (daemon.reaped or process.reaped))

    def _report(self, key: tuple[str, str, str]) -> None:
        code, host, label = key
        series = self._series[key]
        last = series.crashes[-1]
        summary = f"{last.process} {last.how}"
        if last.stop:
            exited = last.stop is last.process.exited
            summary += " after logging its exit" if exited else " during a stop"
        if series.count > 1:
            summary += f"; that is {series.count:,} crashes in a row"
        lines = [line for each in series.crashes for line in (each.stop, *each.lines) if line]
        self.board.report(key, code, on(host, label), summary, lines, series.began)
