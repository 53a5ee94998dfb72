"""The record of a repair, and the repair that reverses it.

Undo never puts the backup back. Once the schedd has run, that would lose the jobs that have been
submitted since, run finished ones again and give out ids twice.
"""

import itertools
import json
import zlib
from pathlib import Path
from typing import NamedTuple

from staysail import InvalidValueError

from ..queue import JobAd, Mirror, Status
from . import plans
from .plans import Change, Plan

VERSION = 1
SUFFIX = ".undo"


class Record(NamedTuple):
    queue: str
    #: Of the queue's compaction. Each start of the schedd makes a new one.
    sequence: int | None
    changes: list[Change]

    def encode(self) -> bytes:
        found = {"version": VERSION, "checksum": self.checksum, **self._asdict()}
        return json.dumps(found).encode() + b"\n"

    @property
    def checksum(self) -> int:
        """Its values go into the queue unparsed, so a slip of an editor must not pass."""
        return zlib.crc32(json.dumps(self).encode())


def load(path: str) -> Record:
    """``path`` is a repair's record, or the backup that is beside it."""
    path = path.removesuffix(SUFFIX) + SUFFIX
    try:
        found = json.loads(Path(path).read_bytes())
        if found["version"] > VERSION:
            cause = f"{path} has version {found['version']}, from a newer Staysail"
            raise InvalidValueError(f"{cause}; undo the repair with that")
        changes = [Change(*each) for each in found["changes"]]
        record = Record(found["queue"], found["sequence"], changes)
        if record.checksum != found["checksum"]:
            raise InvalidValueError(f"{path} has been altered")
        return record
    except InvalidValueError:
        raise
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InvalidValueError(f"{path} is not the record of a repair") from None


def _obstacle(job: JobAd, changes: list[Change], has_run: bool) -> str | None:
    cluster = "." not in changes[0].id
    if plans.identity(job, cluster) != changes[0].identity:
        return "another job has its id now"
    _, ad = plans.target(job, cluster)
    if all(ad.text(each.attribute.lower()) == each.before for each in changes):
        return "it is as before the repair"
    for each in changes:
        if ad.text(each.attribute.lower()) != each.after:
            return f"its {each.attribute} has changed since the repair"
        if has_run and each.attribute == "JobStatus" and job.status is Status.removed:
            return "the schedd has begun to remove it"
    return None


async def reverse(record: Record, mirror: Mirror, sequence: int | None) -> Plan:
    """Each job gets all of its old values back, or none."""
    plan, has_run = Plan(), sequence != record.sequence
    if has_run:
        plan.notes.append("the schedd has run since the repair; what it has done stays done")
    members = {str(job.number >> 32): job for job in mirror.jobs()}
    for id, group in itertools.groupby(record.changes, lambda change: change.id):
        changes, job = list(group), mirror.job(id) or members.get(id)
        if job is None:
            plan.skipped[id] = "it has left the queue"
        elif obstacle := _obstacle(job, changes, has_run):
            plan.skipped[id] = obstacle
        else:
            values = {each.attribute: each.before for each in changes}
            if has_run and values.get("JobStatus") in [str(each.value) for each in plans.ACTIVE]:
                values |= {"JobStatus": str(Status.idle.value), "CurrentHosts": "0"}
            plan.add(job, values, cluster="." not in id)
    return plan
