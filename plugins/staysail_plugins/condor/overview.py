"""The pool at a glance, as a view for the web console."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from staysail.console import Record

TITLE = "HTCondor"
_DAEMONS = ("condor.master", "condor.collector", "condor.negotiator", "condor.scheduler")
SCHEMAS = ("condor.slot", "condor.submitter", "condor.job_server", *_DAEMONS)

_JOB_STATES = ("running", "idle", "held")
_TONES = {"held": "warning", "dead": "error", "stopped": "warning", "Drained": "warning"}


def build(objects: Mapping[str, Sequence[Record]]) -> list[dict[str, Any]]:
    found = {schema: _once_each(objects.get(schema, ())) for schema in SCHEMAS}
    slots = Counter(str(slot.values.get("state") or "Unknown") for slot in found["condor.slot"])
    jobs = _jobs(found["condor.job_server"], found["condor.scheduler"])
    return [
        {"title": "Slots by state", "counts": dict(slots.most_common()), "tones": _TONES},
        {"title": "Jobs by state", "counts": jobs, "tones": _TONES},
        {
            "title": "Jobs by submitter",
            "columns": ["Submitter", "Schedd", "Running", "Idle", "Held", "Advertised"],
            "rows": _submitters(found["condor.submitter"]),
        },
        {
            "title": "Daemons",
            "columns": ["Daemon", "Kind", "State", "Started", "Advertised"],
            "rows": _daemons(daemon for schema in _DAEMONS for daemon in found[schema]),
            "tones": _TONES | {"running": "good"},
        },
    ]


def _once_each(records: Iterable[Record]) -> list[Record]:
    """A sidecar with the scope "pool" repeats the others' objects, but not a daemon's state."""
    ranked = sorted(
        records,
        key=lambda r: (not getattr(r, "stale", False), bool(r.values.get("state")), r.received),
    )
    return list({(str(each.values.get("pool")), str(each.key)): each for each in ranked}.values())


def _count(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _jobs(servers: Sequence[Record], schedds: Sequence[Record]) -> dict[str, int]:
    """A queue's mirror is current and a schedd's ad can be minutes old, so the mirror wins."""
    jobs, mirrored = dict.fromkeys(_JOB_STATES, 0), set()
    fresh = {each.key.get("name") for each in schedds if not getattr(each, "stale", False)}
    for server in servers:
        outdated = getattr(server, "stale", False) and server.key.get("name") in fresh
        if not (outdated or server.values.get("problem")):
            mirrored.add(server.key.get("name"))
            for status, count in (server.values.get("totals") or {}).items():
                jobs[status.lower()] = jobs.get(status.lower(), 0) + _count(count)
    for schedd in schedds:
        if schedd.key.get("name") not in mirrored:
            for state in (*_JOB_STATES, "removed"):
                jobs[state] = jobs.get(state, 0) + _count(schedd.values.get(f"total_{state}_jobs"))
    return {state: count for state, count in jobs.items() if count or state in _JOB_STATES}


def _submitters(submitters: Iterable[Record]) -> list[list[Any]]:
    def jobs(each: Record) -> list[int]:
        return [_count(each.values.get(f"{state}_jobs")) for state in _JOB_STATES]

    return [
        [each, each.key.get("schedd_name"), *jobs(each), each.values.get("last_heard_from")]
        for each in sorted(submitters, key=lambda each: (-sum(jobs(each)), str(each.key)))
    ]


def _daemons(daemons: Iterable[Record]) -> list[list[Any]]:
    def worst_first(each: Record) -> tuple[int, str]:
        return {"dead": 0, "stopped": 1}.get(str(each.values.get("state")), 2), str(each.key)

    return [
        [
            each,
            each.schema.removeprefix("condor."),
            *(each.values.get(name) for name in ("state", "daemon_start_time", "last_heard_from")),
        ]
        for each in sorted(daemons, key=worst_first)
    ]
