"""Turns ads into the values of objects' fields."""

import functools
import typing
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import staysail

from . import secrets
from .model import (
    Collector,
    DaemonFields,
    Grid,
    MasterFields,
    NegotiatorFields,
    SchedulerFields,
    Slot,
    Submitter,
)
from .view import Ad

CLASSES: Mapping[str, type] = {
    "master": MasterFields,
    "collector": Collector,
    "negotiator": NegotiatorFields,
    "scheduler": SchedulerFields,
    "submitter": Submitter,
    "slot": Slot,
    "grid": Grid,
}
#: Policy, which is shown as it is written.
TEXTS = ["start", "requirements", "rank", "maxjobretirementtime"]

#: A schedd counts in a recent window, and since its start.
_SCHEDULER = {
    "windowed_stat_width": "RecentStatsLifetime",
    "shadow_exceptions": "RecentJobsExitException",
    "shadow_exceptions_cum": "JobsExitException",
    "sum_time_to_start_cum": "JobsAccumTimeToStart",
    "sum_running_time_cum": "JobsAccumRunningTime",
    **{f"jobs_{x}": f"RecentJobs{x}" for x in ("submitted", "started", "completed", "exited")},
    **{f"jobs_{x}_cum": f"Jobs{x}" for x in ("submitted", "started", "completed", "exited")},
}
_RATIOS = {
    "job_submission_rate": ("RecentJobsSubmitted", "RecentStatsLifetime"),
    "job_start_rate": ("RecentJobsStarted", "RecentStatsLifetime"),
    "job_completion_rate": ("RecentJobsCompleted", "RecentStatsLifetime"),
    "mean_time_to_start": ("RecentJobsAccumTimeToStart", "RecentJobsStarted"),
    "mean_time_to_start_cum": ("JobsAccumTimeToStart", "JobsStarted"),
    "mean_running_time": ("RecentJobsAccumRunningTime", "RecentJobsCompleted"),
    "mean_running_time_cum": ("JobsAccumRunningTime", "JobsCompleted"),
}
#: Fields that the publisher fills.
_OURS = {"pool", "pid", "daemons", "scheduler_ref"}


@functools.cache
def _sources(kind: str) -> dict[str, tuple[type, tuple[str, ...]]]:
    """For each field: its type, and its attribute or the two whose ratio it is."""
    cls, found = CLASSES[kind], {}
    for field, hint in typing.get_type_hints(cls).items():
        if field[0] == "_" or field in _OURS or (field == "state" and cls is not Slot):
            continue
        names: tuple[str, ...] = ("machine" if field == "system" else field.replace("_", ""),)
        if kind == "scheduler":
            names = _RATIOS.get(field) or (_SCHEDULER.get(field, names[0]),)
        elif kind == "negotiator" and field not in typing.get_type_hints(DaemonFields):
            names = (f"LastNegotiationCycle{names[0]}0",)
        found[field] = (typing.get_args(hint) or [hint])[0], tuple(n.lower() for n in names)
    return found


def attributes(kind: str) -> list[str]:
    """What to ask the collector for."""
    return sorted({name for _, names in _sources(kind).values() for name in names})


def values_of(kind: str, ad: Ad) -> dict[str, Any]:
    """Anybody who may advertise wrote the ad, so what does not fit its field is left out."""
    values = {}
    for field, (wanted, names) in _sources(kind).items():
        value = ad.get(names[0])
        try:
            if len(names) == 2:
                value = ad[names[0]] / ad[names[1]]
            values[field] = None if value is None else _convert(wanted, value)
        except (LookupError, TypeError, ValueError, ArithmeticError, OSError):
            values[field] = None
    if kind == "submitter":
        values["owner"] = values["owner"] or (values["name"] or "").partition("@")[0]
        values["scheduler_ref"] = staysail.Ref(
            "condor.scheduler", {"name": values["schedd_name"] or ""}
        )
    return values


def _convert(wanted: type, value: Any) -> Any:
    if wanted is datetime:
        return datetime.fromtimestamp(value, UTC) if value > 0 else None  # 0 means never
    if wanted is str:
        return secrets.scrub(str(value))[:16384]
    number = wanted(value)
    return number if abs(number) < 2**63 else None
