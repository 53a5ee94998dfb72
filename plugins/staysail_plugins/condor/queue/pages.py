"""Jobs as the results of methods, in pages that fit a reply."""

from collections.abc import Callable, Sequence
from typing import Any

import trio

from staysail import FailedError

from .ads import JobAd, Value, value_of

MAX_JOBS = 10_000
MAX_ATTRIBUTES = 1000
_PAGE_BYTES = 512 * 1024
#: What the old plugins' GetJobSummaries gave.
SUMMARY = (
    *("ClusterId", "ProcId", "GlobalJobId", "QDate", "EnteredCurrentStatus", "JobStatus"),
    *("Cmd", "Args", "Arguments", "HoldReason", "ReleaseReason"),
)


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_JOBS:
        raise FailedError("bad-argument", f"limit must be from 1 to {MAX_JOBS:,}, not {limit}")


def ad_of(job: JobAd, names: Sequence[str] | None = None, text: bool = False) -> dict[str, Value]:
    """The named attributes that a job has, or all. With ``text``, literals stay as written."""
    convert: Callable[[str], Value] = str if text else value_of
    found = job.texts().items() if names is None else ((name, job.text(name)) for name in names)
    return {name: convert(written) for name, written in found if written is not None}


def record_of(job: JobAd, names: Sequence[str] | None = None, text: bool = False) -> dict[str, Any]:
    return {"id": job.id, "status": job.status.name, "ad": ad_of(job, names, text)}


async def page_of(
    jobs: list[JobAd], limit: int, names: Sequence[str] | None, text: bool
) -> dict[str, Any]:
    """``jobs`` has one more than ``limit`` if there are more."""
    records: list[dict[str, Any]] = []
    size = 0
    for job in jobs[:limit]:
        record = record_of(job, names, text)
        size += len(ascii(record))  # never less than it packs to, by much
        if size > _PAGE_BYTES and records:
            break
        records.append(record)
        if len(records) % 50 == 0:
            await trio.lowlevel.checkpoint()
    return {"jobs": records, "next": records[-1]["id"] if len(records) < len(jobs) else None}
