"""What a stuck daemon waits for, as whom and for which jobs, in words."""

import contextlib
import os
import posixpath
from collections import defaultdict
from typing import NamedTuple

import trio

from ...process.evidence import gather
from ..queue import Mirror, Status

_VERBS = {
    "open": "opening",
    "write": "writing to",
    "read": "reading",
    "fcntl": "locking",
    "flock": "locking",
    "sync": "syncing",
}
_SHOWN, _MAX_DESCRIPTORS = 5, 4096


class Scene:
    """``inspect`` may hang part of the way, and what it has found by then counts."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.lines: list[str] = []
        self.open_files: set[str] = set()

    def inspect(self) -> None:
        for line in gather(self._pid):
            self.lines.append(line)
        with contextlib.suppress(OSError):
            for name in os.listdir(folder := f"/proc/{self._pid}/fd")[:_MAX_DESCRIPTORS]:
                with contextlib.suppress(OSError):
                    self.open_files.add(os.readlink(f"{folder}/{name}"))

    def fact(self, name: str) -> str:
        prefix = f"{name}: "
        return next((x.removeprefix(prefix) for x in self.lines if x.startswith(prefix)), "")


class Blame(NamedTuple):
    #: " opening k.log as user kim, for cluster 12"
    words: str
    evidence: tuple[str, ...]


async def _logs(mirror: Mirror, path: str, user: str) -> tuple[dict[str, set[int]], set[str]]:
    """The clusters that write each log that is *path* or *user*'s, and the logs of ending jobs."""
    clusters: defaultdict[str, set[int]] = defaultdict(set)
    ending = set()
    for count, job in enumerate(mirror.jobs(), 1):
        for name in filter(None, map(job.string, ("UserLog", "DAGManNodesLog"))):
            log = posixpath.normpath(posixpath.join(job.string("Iwd") or "", name))
            if log == path or job.string("Owner") == user:
                clusters[log].add(job.number >> 32)
                if job.status in (Status.removed, Status.completed):
                    ending.add(log)
        if count % 500 == 0:
            await trio.lowlevel.checkpoint()
    return clusters, ending


async def blame(scene: Scene, mirror: Mirror | None) -> Blame:
    path = scene.fact("file") or scene.fact("descriptor").partition(", ")[2]
    path, call = path.removesuffix(" (deleted)"), scene.fact("system call")
    user, evidence = scene.fact("effective user"), list(scene.lines)
    logs, ending = await _logs(mirror, posixpath.normpath(path), user) if mirror else ({}, set())
    verb = next((verb for word, verb in _VERBS.items() if word in call), "on")
    if path:
        # A descriptor has the path with its links followed, and the job the path as it was given.
        alike = [log for log in logs if posixpath.basename(log) == posixpath.basename(path)]
        suspects = [path] if path in logs else alike
    else:
        suspects = sorted(scene.open_files.intersection(logs) or ending or logs)
        evidence += (f"a log of that user's jobs: {log}" for log in suspects[:_SHOWN])
        if len(suspects) == 1:
            path, opened = suspects[0], suspects[0] in scene.open_files
            fifo = scene.fact("wait channel") in ("wait_for_partner", "fifo_open")
            verb = "opening" if fifo else "on" if opened else "probably on"
    words = f" {verb} {posixpath.basename(path) or path}" if path else ""
    words += f" as user {user}" if user else ""
    if len(suspects) == 1:
        numbers = sorted(logs[suspects[0]])
        words += f", for cluster{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_SHOWN]))}"
        words += f" and {len(numbers) - _SHOWN:,} more" * (len(numbers) > _SHOWN)
    return Blame(words, tuple(evidence))
