"""Which files live jobs write, and which of those have more than one writer. No I/O.

Paths are compared as text: the same name on two hosts may be two files, and links are not followed.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..queue.ads import JobAd, Status

_ATTRIBUTES = {"output": "Out", "error": "Err", "log": "UserLog"}
_URL = re.compile(r"[A-Za-z][\w+.-]*://")


class Use(NamedTuple):
    """One job's use of one path."""

    path: str
    #: output, error or log.
    kind: str
    #: Empty for this host's.
    schedd: str
    job: str
    owner: str
    #: The cluster, or that of the DAG which it is a node of. Jobs of one group may share a log.
    group: int


class Collision(NamedTuple):
    path: str
    uses: list[Use]


def _remaps(job: JobAd) -> dict[str, str]:
    pairs = (each.partition("=") for each in (job.string("TransferOutputRemaps") or "").split(";"))
    return {name.strip(): target.strip() for name, _, target in pairs if target.strip()}


def _resolve(job: JobAd, kind: str) -> str | None:
    if not (name := job.string(_ATTRIBUTES[kind])) or name == "/dev/null":
        return None
    if kind != "log":
        # With file transfer, condor_submit turns a path into _condor_stdout and a remap.
        name = _remaps(job).get(name, name)
        if (destination := job.string("OutputDestination")) and not _URL.match(name):
            name = f"{destination.rstrip('/')}/{posixpath.basename(name)}"
        if "$$(" in name:  # filled in at the match
            return None
        if _URL.match(name):
            return name
    path = posixpath.join(job.string("Iwd") or "", name)
    if not path.startswith("/"):
        return None
    path = posixpath.normpath("/" + path.lstrip("/"))
    return None if path == "/dev/null" else path


def uses(jobs: Iterable[JobAd]) -> Iterator[Use]:
    """The resolved output, error and log paths of the jobs that may yet write them."""
    for job in jobs:
        if job.status not in (Status.removed, Status.completed):
            group = job.integer("DAGManJobId") or job.number >> 32
            for kind in _ATTRIBUTES:
                if path := _resolve(job, kind):
                    yield Use(path, kind, "", job.id, job.string("Owner") or "", group)


def collisions(found: Iterable[Use]) -> list[Collision]:
    """By path. A job may send its output and its errors to one file, and a group share a log."""
    by_path: defaultdict[str, list[Use]] = defaultdict(list)
    for use in found:
        by_path[use.path].append(use)
    return [
        Collision(path, shared)
        for path, shared in sorted(by_path.items())
        if len({(u.schedd, u.group if u.kind == "log" else u.job) for u in shared}) > 1
    ]


def warnings(jobs: Iterable[JobAd], limit: int = 10) -> Iterator[str]:
    """One queue's collisions, in words."""
    found = collisions(uses(jobs))
    for path, shared in found[:limit]:
        writers = ", ".join(f"the {use.kind} of {use.job}" for use in shared[:4])
        more = f" and {len(shared) - 4:,} more" * (len(shared) > 4)
        yield f"paths collide: {path} is {writers}{more}"
    if len(found) > limit:
        yield f"paths collide: there are {len(found) - limit:,} more"
