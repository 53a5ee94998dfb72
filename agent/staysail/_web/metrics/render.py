"""The text of /metrics: our own health, agents, findings, and fresh objects' numbers."""

import collections
import time
from collections.abc import Iterable, Mapping

import trio
from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample

from ..._schema.model import SEVERITIES
from ...console import State
from ..model import Observatory
from ..model.findings import FINDING
from .objects import OWN_PREFIX, Exporter, Source, label_value

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_FINDINGS = 10_000

_Values = float | Iterable[tuple[dict[str, str], float]]


class _Families:
    def __init__(self) -> None:
        self.found: list[Metric] = []

    def add(self, name: str, about: str, values: _Values) -> None:
        name = OWN_PREFIX + name
        counter = name.endswith("_total")
        family = Metric(name.removesuffix("_total"), about, "counter" if counter else "gauge")
        pairs = [({}, values)] if isinstance(values, int | float) else values
        family.samples = [Sample(name, labels, value) for labels, value in pairs]
        self.found.append(family)

    def collect(self) -> Iterable[Metric]:
        return self.found


def _by(label: str, counts: Mapping[str, int]) -> _Values:
    return [({label: name}, count) for name, count in sorted(counts.items())]


def _add_own(families: _Families, seen: Observatory) -> None:
    add, status, history = families.add, seen.status, seen.history
    events = history.events
    add("broker_up", "Whether the web console has a link to the broker.", status.connected)
    dropped = _by("reason", seen.console.status.dropped)
    add("dropped_messages_total", "Messages from the broker that were refused.", dropped)
    add("history_up", "Whether the history can be read and written.", not history.problems())
    add("stored_bytes", "What the history's files hold.", status.stored_bytes)
    add("stored_events", "Events and gaps in the history.", status.stored_events)
    add("recorded_events_total", "Events that were stored.", events.recorded)
    add("expired_events_total", "Events that were deleted for their age or room.", events.evicted)
    add("gaps_total", "Runs of events that will never arrive.", events.gaps)
    add("lost_events_total", "Events in those gaps whose size is known.", events.lost)
    add("dropped_samples_total", "Samples that could not be stored.", history.fleet.dropped_samples)
    add("sample_interval_seconds", "How often objects are read.", status.sample_interval)
    add("truncated_classes", "Agents' classes that do not fit in memory.", seen.sampler.cut)


def _add_agents(families: _Families, seen: Observatory) -> None:
    add, agents = families.add, seen.agents()
    states = dict.fromkeys(map(str, State), 0) | collections.Counter(str(a.state) for a in agents)
    add("agents", "Agents in each state.", _by("state", states))
    add(
        "agent_up",
        "1 if it is alive, 0 if it is not. Absent while that is unknown.",
        [({"agent": a.name}, a.state is State.ALIVE) for a in agents if a.state != State.UNKNOWN],
    )
    add(
        "agent_state",
        "1 for the agent's state.",
        [({"agent": a.name, "state": str(a.state)}, 1) for a in agents],
    )
    add(
        "agent_last_seen_timestamp_seconds",
        "When its last heartbeat arrived.",
        [({"agent": a.name}, a.last_seen.timestamp()) for a in agents if a.last_seen],
    )
    alive = [agent for agent in agents if agent.state is State.ALIVE]
    add("agent_starts_total", "Its epoch.", [({"agent": a.name}, a.epoch) for a in alive])
    add(
        "agent_backlog_events",
        "Events that it has not yet got to the broker.",
        [({"agent": a.name}, a.backlog) for a in alive],
    )


def _add_findings(families: _Families, seen: Observatory) -> int:
    """Returns how many were left out."""
    confirmed = [finding for finding in seen.findings() if not finding.stale]
    distinct = dict.fromkeys(
        (f.agent, label_value(f.code), label_value(f.subject), f.severity)
        for f in confirmed[:MAX_FINDINGS]
    )
    names = ("agent", "code", "subject", "severity")
    families.add(
        "finding",
        "1 for each open finding of a live agent.",
        [(dict(zip(names, labels, strict=True)), 1) for labels in distinct],
    )
    counts = dict.fromkeys(SEVERITIES, 0) | collections.Counter(f.severity for f in confirmed)
    families.add("findings", "Open findings of live agents.", _by("severity", counts))
    return len(confirmed) - len(distinct)


async def render_metrics(seen: Observatory) -> bytes:
    """Objects that are stale are left out, so that Prometheus sees them end."""
    families, sources, ages, now = _Families(), [], [], time.time()
    stale: collections.Counter[tuple[str, str]] = collections.Counter()
    schemas = {}
    for member in seen.roster.chosen(None):
        agent = member.agent.name
        for name, table in member.tables.items():
            if name == FINDING or not table.rows:
                continue
            versions = {}
            for identity in member.versions(name):
                if schema := seen.roster.described(identity):
                    versions[schema.version] = schemas[identity] = schema
            if seen.sampler.fresh(member, name):
                sources.append(Source(agent, name, versions, list(table.rows.values())))
            else:
                stale[name, "stale"] += len(table.rows)
        if member.run and member.tables:
            oldest = min(table.confirmed for table in member.tables.values())
            ages.append(({"agent": agent}, max(0.0, round(now - oldest, 3))))
    _add_own(families, seen)
    _add_agents(families, seen)
    families.add("agent_objects_age_seconds", "The age of its oldest class's values.", ages)
    findings_cut = _add_findings(families, seen)
    limit = seen.settings.max_series

    def work() -> bytes:
        exporter = Exporter(limit, schemas.values())
        exporter.add_all(sources)
        left_out = (
            exporter.left_out + stale + collections.Counter({(FINDING, "limit"): findings_cut})
        )
        families.add("series", "Series of objects in this answer.", exporter.series)
        families.add("series_limit", "The most that there may be.", limit)
        families.add(
            "omitted_objects",
            "Objects that are not in this answer.",
            [({"schema": s, "reason": reason}, n) for (s, reason), n in sorted(left_out.items())],
        )
        families.found += [family for _, family in sorted(exporter.families.items())]
        return generate_latest(families)

    return await trio.to_thread.run_sync(work, limiter=seen.scraping)
