"""``pool-dry``.

A full pool also matches nothing, and a schedd's log does not count free slots. So unless that count
is given, a schedd must be running next to nothing, or have idle jobs that were not even rejected.
"""

from dataclasses import dataclass, field
from functools import cached_property

from .base import Rule
from .findings import Observation, Recent, on, span
from .processes import Parts

_ONE_CYCLE = 5


@dataclass
class _Drought:
    first: Observation
    last: Observation
    gap: float = 3600  #: the longest silence after which it goes on
    idle: int | None = None
    unrejected: bool = False
    #: By user, since a cycle has a line for each: how many cycles, and the last one's second.
    cycles: Recent[str, tuple[int, int]] = field(default_factory=lambda: Recent(256))
    count: int = 0


@dataclass
class _Schedd:
    #: Shadows that have a job, by pid.
    running: Recent[str, None] = field(default_factory=lambda: Recent(50_000))
    peak: int = 0
    drought: _Drought | None = None
    #: The last cycle, if it matched nothing and the pool was taken to be full.
    excused: tuple[Observation, Parts] | None = None


class Matching(Rule):
    free_slots: int | None = None

    @cached_property
    def _schedds(self) -> Recent[str, _Schedd]:
        return Recent(256)

    def _schedd(self, host: str) -> _Schedd:
        return self._schedds.get(host) or self._schedds.put(host, _Schedd())

    def _end(self, host: str, schedd: _Schedd, now: float) -> None:
        if schedd.drought:
            schedd.drought = None
            self.board.clear(("pool-dry", host), now)

    def on_shadow_started(self, line: Observation, parts: Parts) -> None:
        schedd = self._schedd(line.host)
        schedd.running.put(parts["pid"], None)
        schedd.peak = max(schedd.peak, len(schedd.running))
        self._progress(line, schedd)

    on_shadow_reused = on_shadow_started

    def on_job_ended(self, line: Observation, parts: Parts) -> None:
        # A shadow that reports this and gets no other job exits with no line of its own.
        (schedd := self._schedd(line.host)).running.pop(parts["pid"], None)
        self._progress(line, schedd)

    def _progress(self, line: Observation, schedd: _Schedd) -> None:
        """Jobs are starting or ending on claims that the schedd has."""
        if schedd.drought and not schedd.drought.unrejected:
            self._end(line.host, schedd, line.time)

    def on_shadow_exited(self, line: Observation, parts: Parts) -> None:
        schedd = self._schedd(line.host)
        schedd.running.pop(parts["pid"], None)
        if parts["status"] == "100":
            self._progress(line, schedd)

    def on_banner(self, line: Observation, parts: Parts) -> None:
        if line.daemon == "schedd":
            self._schedd(line.host).running.clear()

    def on_matched(self, line: Observation, parts: Parts) -> None:
        # Slots are going to somebody, if not to this schedd.
        for host, schedd in self._schedds.items():
            if schedd.drought and not schedd.drought.unrejected:
                self._end(host, schedd, line.time)

    def count_slots(self, free: int | None) -> None:
        """A count comes after the cycle that prompted it, and so that cycle is judged again."""
        self.free_slots = free
        for schedd in list(self._schedds.values()):
            excused, schedd.excused = schedd.excused, None
            if free and excused:
                self.on_negotiated(*excused)

    def on_negotiated(self, line: Observation, parts: Parts) -> None:
        schedd, said = self._schedd(line.host), parts.groupdict()
        schedd.excused = None if int(said["matched"]) else (line, parts)
        idle = int(said["idle"]) if "idle" in said else None
        if int(said["matched"]) or self.free_slots == 0:
            self._end(line.host, schedd, line.time)
            return
        if idle == 0 or line.text.startswith("Out of jobs"):
            return
        unrejected = bool(idle) and said["rejected"] == "0"
        if not (unrejected or self.free_slots or len(schedd.running) * 10 <= schedd.peak):
            return
        schedd.drought = drought = schedd.drought or _Drought(line, line)
        schedd.excused = None
        if drought.unrejected and not unrejected and line.time - drought.last.time <= _ONE_CYCLE:
            return  # another user's line, which says less
        user = said.get("user", "")
        count, second = drought.cycles.get(user, (0, 0))
        if second != int(line.time):
            drought.cycles.put(user, (count + 1, int(line.time)))
            drought.count = max(drought.count, count + 1)
        drought.last, drought.idle, drought.unrejected = line, idle, unrejected
        lasted = line.time - drought.first.time
        if drought.count >= self.limits.dry_cycles and lasted >= self.limits.dry_for:
            # With no idle job there is no negotiation, and no line says so.
            drought.gap = max(3 * lasted / max(drought.count - 1, 1), self.limits.settled_after)
            self._report(line.host, drought)

    def tick(self, now: float) -> None:
        for host, schedd in self._schedds.items():
            if (drought := schedd.drought) and now - drought.last.time > drought.gap:
                if self.board.holds(("pool-dry", host)) or not drought.unrejected:
                    self._end(host, schedd, drought.last.time + drought.gap)

    def finish(self, now: float) -> None:
        # An excerpt often has just the one line.
        for host, schedd in self._schedds.items():
            if schedd.drought and schedd.drought.unrejected:
                self._report(host, schedd.drought)

    def _report(self, host: str, drought: _Drought) -> None:
        first, last = drought.first, drought.last
        summary = "no job was matched in the last negotiation cycle"
        if drought.count > 1:
            lasted = span(last.time - first.time)
            summary = f"no job was matched in {drought.count:,} negotiation cycles over {lasted}"
        if drought.idle:
            summary += f", with {drought.idle:,} idle" + " and none rejected" * drought.unrejected
        if self.free_slots:
            summary += f", though {self.free_slots:,} slots are free"
        else:
            summary += "; the log does not say how many slots were free"
        subject = on(host, "schedd")
        self.board.report(
            ("pool-dry", host), "pool-dry", subject, summary, [first, last], first.time
        )
