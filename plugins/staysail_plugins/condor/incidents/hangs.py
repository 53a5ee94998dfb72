"""``stuck-daemon``, ``lost-child`` and ``hang-at-exit``: a child that its parent waits for."""

from functools import cached_property

from .base import Rule
from .findings import Observation, Recent, on, span
from .messages import daemon_name
from .processes import TRANSIENT, Parts, Process

_CHILD_OF = {"schedd": "shadow", "startd": "starter"}
_CODES = "stuck-daemon", "lost-child", "hang-at-exit"


class Hangs(Rule):
    @cached_property
    def troubled(self) -> dict[Process, float | None]:
        """Each with the time from which it counts as recovered, once that is known."""
        return {}

    @cached_property
    def _overdue(self) -> Recent[tuple[str, str], Observation]:
        return Recent(256)

    def _watch(self, process: Process, now: float, until: float | None = None) -> None:
        if len(self.troubled) >= 256 and process not in self.troubled:
            self._forget(next(iter(self.troubled)), now)
        self.troubled[process] = until

    def _forget(self, process: Process, now: float) -> None:
        self.troubled.pop(process, None)
        for code in _CODES:
            self.board.clear((code, process), now)

    def on_hung(self, line: Observation, parts: Parts) -> None:
        process = self.processes.of(line, parts)
        process.name = process.name or _CHILD_OF.get(line.daemon, "")
        process.hung = process.hung or line
        # Only the master logs the end of such a child.
        brief = process.name in TRANSIENT
        self._watch(process, line.time, line.time + self.limits.settled_after if brief else None)
        self._stuck(process, line)
        self._outlived(process, line)

    def _stuck(self, process: Process, line: Observation) -> None:
        first = process.hung or line
        parent = first.daemon or "master"
        summary = f"{process} stopped answering, and the {parent} sent it a hard kill"
        self._report("stuck-daemon", process, summary, [first, line], first.time)

    def on_missing(self, line: Observation, parts: Parts) -> None:
        # A schedd often signals a shadow that has just gone, and so does a startd its starter.
        process = self.processes.of(line, parts)
        if line.daemon in ("master", "") and not process.reaped and process.name not in TRANSIENT:
            process.missing = [*process.missing[:5], line]
            self._watch(process, line.time)
            self._check_lost(process, line.time)

    def _check_lost(self, process: Process, now: float, *, last_word: bool = False) -> None:
        if not process.missing:
            return
        first, last = process.missing[0], process.missing[-1]
        # An excerpt may end with the first failure. A schedd's lines have its pid by default.
        ends_here = now - last.time < self.limits.reap_grace and "(pid:" not in last.header
        sure = last_word and (process.hung or last.time - first.time >= 2 or ends_here)
        if sure or (now - first.time >= self.limits.reap_grace and (first.daemon or process.hung)):
            summary = f"{process} is gone, but the master has not noticed"
            if lasted := last.time - first.time:
                summary += f", and has signalled it for {span(lasted)}"
            lines = [process.started, process.hung, *process.missing]
            self._report("lost-child", process, summary, lines, first.time)

    def on_shadow_exited(self, line: Observation, parts: Parts) -> None:
        # In an excerpt, this may be the first sign that the signals were not a master's.
        if self.troubled and (process := self.processes.find(line.host, int(parts["pid"]))):
            if process.missing:
                self._forget(process, line.time)

    def on_sent(self, line: Observation, parts: Parts) -> None:
        process = self.processes.of(line, parts)
        self._outlived(process, line)
        if process.hung and process in self.troubled:
            self._stuck(process, process.hung)  # it may have a name only now

    def _outlived(self, process: Process, line: Observation) -> None:
        exited = process.exited
        if exited and line.time - exited.time > self.limits.exit_grace and not process.missing:
            summary = (
                f"{process} logged its exit, and was still there "
                f"{span(line.time - exited.time)} later"
            )
            self.troubled.setdefault(process, None)
            overdue = self._overdue.get((process.host, process.name))
            self._report("hang-at-exit", process, summary, [exited, overdue, line], exited.time)

    def on_overdue(self, line: Observation, parts: Parts) -> None:
        name = daemon_name(parts["name"])
        self._overdue.put((line.host, name), line)
        process = self.processes.latest(line.host, name)
        if process is None or process.reaped:
            process = Process(line.host, 0, name)
        self._watch(process, line.time)
        summary = f"{process if process.pid else f'the {name}'} did not end in a fast shutdown"
        lines = [process.told_to_stop, process.exited, line]
        self._report("hang-at-exit", process, summary, lines, line.time)

    def on_reaped(self, line: Observation, parts: Parts) -> None:
        process = self.processes.of(line, parts)
        if parts["hung"] or process.hung:
            self._stuck(process, line)
        if not self.board.holds(("hang-at-exit", process)):
            self._outlived(process, line)
        self._overdue.pop((line.host, process.name), None)
        self._forget(process, line.time)
        self._replaced(line, daemon_name(parts["name"]))

    def on_spawned(self, line: Observation, parts: Parts) -> None:
        self._replaced(line, daemon_name(parts["path"]))

    def on_banner(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "master":
            self._replaced(line, None)

    def on_all_gone(self, line: Observation, parts: Parts) -> None:
        self._replaced(line, None)

    def _replaced(self, line: Observation, name: str | None) -> None:
        for process in list(self.troubled):
            if process.host == line.host and name in (None, process.name):
                self._overdue.pop((line.host, process.name), None)
                self._forget(process, line.time)

    def tick(self, now: float) -> None:
        for process, until in list(self.troubled.items()):
            if until is not None and now >= until:
                self._forget(process, until)
            elif not self.board.holds(("lost-child", process)):
                self._check_lost(process, now)

    def finish(self, now: float) -> None:
        for process in self.troubled:
            self._check_lost(process, now, last_word=True)

    def _report(
        self,
        code: str,
        process: Process,
        summary: str,
        lines: list[Observation | None],
        began: float,
    ) -> None:
        subject = on(process.host, process.label)
        self.board.report((code, process), code, subject, summary, filter(None, lines), began)
