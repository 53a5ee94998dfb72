"""``shadow-storm``.

Status 4 is always a failure. Status 107 is also how an eviction ends, so it does not count if a
stop was ordered. Nor does it if the job had run for a while, its startd released the claim, or many
running jobs ended in the same moment, unless shadows are raising exceptions at the same time.
"""

import math
import re
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property

from .base import Rule
from .findings import Observation, Recent, on, span
from .processes import Parts
from .thresholds import MAX_STORM

#: The lines that explain an exit come this soon before or after it, in one log or another.
_SETTLE = 3
#: A job that fails as it starts has ended by then.
_AT_ONCE = 2
_MAX_GROUPS, _SHOWN_GROUPS = 1000, 10
_STATUSES = {4: "4 (exception)", 107: "107 (requeue)"}
_UNKNOWN = "unknown"
_SHADOW_PID = re.compile(r"\((?:pid:)?(\d{1,10})\)")


@dataclass(slots=True)
class _Exit:
    line: Observation
    pid: int
    job: str
    status: int
    where: str
    lived: float  #: 0 if its start is not in the log
    doubtful: bool = False


@dataclass
class _Storm:
    began: float
    last: float = 0
    count: int = 0
    groups: Counter[tuple[str, str, int]] = field(default_factory=Counter)
    lines: list[Observation] = field(default_factory=list)


@dataclass
class _Schedd:
    unjudged: deque[_Exit] = field(default_factory=deque)
    releases: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_STORM))
    # Within the window, and in no storm yet.
    failures: deque[_Exit] = field(default_factory=lambda: deque(maxlen=MAX_STORM))
    doubtful: deque[_Exit] = field(default_factory=lambda: deque(maxlen=MAX_STORM))
    # The times of the latest failures, and of the latest exceptions.
    times: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_STORM))
    exceptions: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    #: By second, how many jobs that were up and running were requeued.
    volleys: Recent[int, int] = field(default_factory=lambda: Recent(16))
    #: When a shadow last exited with status 4.
    excepted: float = -math.inf
    storm: _Storm | None = None


def _node_and_user(where: str) -> tuple[str, str]:
    """From ``slot1@node <10.0.0.1:9618?...> for kim``. Old versions give only the address."""
    place, _, user = where.partition(" for ")
    first = place.strip('" ').partition(" ")[0]
    if first.startswith("<"):
        node = re.split(r"[?>]", first[1:])[0].rpartition(":")[0]
    else:
        node = first.rpartition("@")[2]
    return node[:100] or _UNKNOWN, user.strip('" ')[:100] or _UNKNOWN


class Shadows(Rule):
    @cached_property
    def _running(self) -> Recent[tuple[str, int], tuple[float, str]]:
        return Recent(50_000)

    @cached_property
    def _told_to_stop(self) -> Recent[tuple[str, int], float]:
        return Recent(MAX_STORM)

    @cached_property
    def _schedds(self) -> Recent[str, _Schedd]:
        return Recent(256)

    def _schedd(self, host: str) -> _Schedd:
        return self._schedds.get(host) or self._schedds.put(host, _Schedd())

    def on_shadow_started(self, line: Observation, parts: Parts) -> None:
        # The address's parameters are most of its length, and of no use here.
        where = parts["where"]
        if (query := where.find("?")) > 0:
            where = where[:query] + where[where.find(">", query) :]
        self._running.put(key := (line.host, int(parts["pid"])), (line.time, where[:250]))
        self._told_to_stop.pop(key, None)

    def on_shadow_reused(self, line: Observation, parts: Parts) -> None:
        if known := self._running.get(key := (line.host, int(parts["pid"]))):
            self._running.put(key, (line.time, known[1]))

    def on_shadow_exited(self, line: Observation, parts: Parts) -> None:
        pid, status = int(parts["pid"]), int(parts["status"])
        began, where = self._running.pop((line.host, pid), (line.time, ""))
        if status in _STATUSES:
            if status == 107 and self._stopping(line):
                return
            schedd, lived = self._schedd(line.host), line.time - began
            if status == 107 and lived > _AT_ONCE:
                schedd.volleys.put(int(line.time), schedd.volleys.get(int(line.time), 0) + 1)
            elif status == 4:
                schedd.excepted = line.time
            self._queue(schedd, _Exit(line, pid, parts["job"], status, where, lived))

    def on_exception(self, line: Observation, parts: Parts) -> None:
        """It repeats the exit before it, unless grep has left that out."""
        if line.time - (schedd := self._schedd(line.host)).excepted > _SETTLE:
            self._queue(schedd, _Exit(line, 0, "", 4, "", 0))

    def _queue(self, schedd: _Schedd, ended: _Exit) -> None:
        schedd.unjudged.append(ended)
        if len(schedd.unjudged) > MAX_STORM:
            self._judge(schedd, schedd.unjudged.popleft())

    def _stopping(self, line: Observation) -> bool:
        """A host that stops takes its startd down first, and its schedd after that."""
        return any(
            self.processes.stopping(line.host, name, line.time) for name in ("schedd", "master")
        )

    def on_match_deleted(self, line: Observation, parts: Parts) -> None:
        if (schedd := self._schedds.get(line.host)) and schedd.unjudged:
            last = schedd.unjudged[-1]
            if not last.where and last.job == parts["job"].replace(", ", "."):
                last.where = parts["where"]

    def on_released(self, line: Observation, parts: Parts) -> None:
        self._schedd(line.host).releases.append(line.time)

    def on_got(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "shadow" and (pids := _SHADOW_PID.findall(line.header)):
            self._told_to_stop.put((line.host, int(pids[-1])), line.time)

    def tick(self, now: float) -> None:
        for host, schedd in self._schedds.items():
            self._judge_until(host, schedd, now - _SETTLE)
            if not schedd.unjudged:
                self._calm(host, schedd, now)

    def finish(self, now: float) -> None:
        for host, schedd in self._schedds.items():
            self._judge_until(host, schedd, now)

    def _calm(self, host: str, schedd: _Schedd, now: float) -> None:
        if schedd.storm and now > (end := schedd.storm.last + self.limits.storm_window):
            self._report(host, schedd.storm)
            self.board.clear(("shadow-storm", host), end)
            schedd.storm = None

    def _judge_until(self, host: str, schedd: _Schedd, until: float) -> None:
        if schedd.unjudged and schedd.unjudged[0].line.time <= until:
            before = schedd.storm and (schedd.storm.began, schedd.storm.count)
            while schedd.unjudged and schedd.unjudged[0].line.time <= until:
                self._judge(schedd, schedd.unjudged.popleft())
            if schedd.storm and before != (schedd.storm.began, schedd.storm.count):
                self._report(host, schedd.storm)

    def _judge(self, schedd: _Schedd, ended: _Exit) -> None:
        host, now = ended.line.host, ended.line.time
        self._calm(host, schedd, now)
        while schedd.releases and schedd.releases[0] < now - _SETTLE:
            schedd.releases.popleft()
        if ended.status == 4:
            schedd.exceptions.append(now)
        elif self._told_to_stop.pop((host, ended.pid), None) is not None:
            return
        elif schedd.releases and schedd.releases[0] <= now + _SETTLE:
            schedd.releases.popleft()
            ended.doubtful = True
        elif ended.lived > _AT_ONCE:
            # condor_vacate_job leaves no other trace in the schedd's log.
            volley = sum(schedd.volleys.get(int(now) + step, 0) for step in (-1, 0, 1))
            ended.doubtful = volley >= self.limits.storm_shadows
            ended.doubtful |= ended.lived > self.limits.short_run
        (schedd.doubtful if ended.doubtful else schedd.failures).append(ended)
        opens = now - self.limits.storm_window
        for exits in (schedd.failures, schedd.doubtful):
            while exits and exits[0].line.time < opens:
                exits.popleft()
        if not ended.doubtful:
            schedd.times.append(now)
        if len(schedd.exceptions) == 2 and schedd.exceptions[0] >= opens:
            schedd.times.extend([now] * len(schedd.doubtful))
            schedd.failures.extend(schedd.doubtful)
            schedd.doubtful.clear()
        while schedd.times and schedd.times[0] < opens:
            schedd.times.popleft()
        enough = self.limits.storm_shadows
        if schedd.failures and len(schedd.times if schedd.storm else schedd.failures) >= enough:
            failures = sorted(schedd.failures, key=lambda each: each.line.time)
            schedd.failures.clear()
            schedd.storm = storm = schedd.storm or _Storm(failures[0].line.time)
            for each in failures:
                group = (*_node_and_user(each.where), each.status)
                if len(storm.groups) >= _MAX_GROUPS and group not in storm.groups:
                    group = "other", "other", each.status
                storm.groups[group] += 1
                storm.lines = [*storm.lines[:9], each.line]
            storm.count, storm.last = storm.count + len(failures), now

    def _report(self, host: str, storm: _Storm) -> None:
        totals: list[Counter[object]] = [Counter(), Counter(), Counter()]
        for group, count in storm.groups.items():
            for total, part in zip(totals, group, strict=True):
                total[part] += count
        nodes, users, statuses = totals
        summary = f"{storm.count:,} shadows failed in {span(storm.last - storm.began)}: "
        summary += " and ".join(
            f"{statuses[status]:,} with status {name}"
            for status, name in _STATUSES.items()
            if statuses[status]
        )
        for total, words in ((nodes, "on"), (users, "for user")):
            top, count = total.most_common(1)[0]
            if top != _UNKNOWN and count * 2 > storm.count:
                summary += f"; {'all' if count == storm.count else f'{count:,}'} {words} {top}"
        notes = [
            f"{count:,} on node {node}, user {user}, status {status}"
            for (node, user, status), count in storm.groups.most_common(_SHOWN_GROUPS)
        ]
        if len(storm.groups) > _SHOWN_GROUPS:
            notes.append(f"and {len(storm.groups) - _SHOWN_GROUPS:,} smaller groups")
        cause, subject = ("shadow-storm", host), on(host, "schedd")
        self.board.report(cause, "shadow-storm", subject, summary, storm.lines, storm.began, notes)
