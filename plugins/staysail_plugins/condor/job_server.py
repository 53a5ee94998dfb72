"""Adds the fetching of a job's files to the queue's job server."""

import base64
import os
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import staysail

from . import queue
from .control import Control

MAX_PIECE = 128 * 1024
_FILES = {"stdout": "Out", "stderr": "Err", "log": "UserLog"}


def _path(job: queue.JobAd, file: str) -> str:
    """The path that the job itself names. The caller's text only chooses among them."""
    folder = job.string("Iwd") or "/"
    own = {name: path for name, attribute in _FILES.items() if (path := job.string(attribute))}
    listed = [name.strip() for name in (job.string("TransferOutput") or "").split(",")]
    outputs = [os.path.basename(name) for name in listed if os.path.basename(name)]
    for path in [own[file]] if file in own else [*own.values(), *outputs]:
        if file in own or os.path.join(folder, file) == os.path.join(folder, path):
            return os.path.join(folder, path)
    choices = ", ".join([*own, *outputs])[:1000] or "none"
    message = f"{file[:200]!r} is not a file of job {job.id}; it has {choices}"
    raise staysail.FailedError("not-a-job-file", message)


class JobServer(queue.JobServer, schema="condor.job_server"):
    """Answers questions about one schedd's jobs, from its queue's file."""

    my_address: str | None = staysail.prop(default=None, doc="The schedd's, as are the next three.")
    condor_platform: str | None = None
    condor_version: str | None = None
    daemon_start_time: datetime | None = None

    def __init__(
        self, mirror: queue.Mirror, control: Control, history: queue.Files, **fields: Any
    ) -> None:
        super().__init__(mirror, history, **fields)
        self._control = control

    def copy_from(self, scheduler: Mapping[str, Any]) -> None:
        for name in ("my_address", "condor_platform", "condor_version", "daemon_start_time"):
            if getattr(self, name) != scheduler.get(name):
                setattr(self, name, scheduler.get(name))

    @staysail.method
    async def fetch_job_data(
        self,
        id: str,
        file: Annotated[
            str, staysail.arg(doc="stdout, stderr, log, or an output's path")
        ] = "stdout",
        start: Annotated[int, staysail.arg(unit="bytes", doc="From the end if negative.")] = 0,
        end: Annotated[int | None, staysail.arg(unit="bytes", doc="Not included.")] = None,
    ) -> str:
        """Up to 128 KiB of a job's file, read as its owner. What is not UTF-8 is escaped."""
        if start < 0 and end == 0:
            end = None
        if end is not None and (start < 0) == (end < 0) and end < start:
            raise staysail.FailedError("bad-range", "end comes before start")
        deadline = self._control.workers.deadline()
        job = await self._history.find(id)
        data = await self._control.workers.run(
            "the job's file system",
            "output.read",
            deadline,
            user=job.string("Owner") or "",
            allowed=self._control.settings.users,
            path=_path(job, file),
            start=start,
            end=end,
            most=MAX_PIECE,
        )
        return base64.b64decode(data).decode(errors="backslashreplace")
