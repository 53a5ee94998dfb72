"""What ``[plugins.condor]`` may say."""

import os
import re
from typing import Literal

from staysail.settings import Seconds, Section

from .incidents import Thresholds

#: What steers scheduling, and cannot change what a job runs, reads or writes.
SCHEDULING = (
    *("JobPrio", "JobBatchName", "ConcurrencyLimits", "Requirements", "Rank"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGpus"),
    *("PeriodicHold", "PeriodicRelease", "PeriodicRemove"),
)


class LiveThresholds(Thresholds, frozen=True):
    #: How long a daemon may be blocked or stopped.
    stuck_after: Seconds = Seconds(20)
    #: Between comparisons with the other schedds.
    compare_every: Seconds = Seconds(5)


class CondorSettings(Section, frozen=True):
    #: HTCondor's configuration file, if CONDOR_CONFIG and the usual places do not name it.
    config: str | None = None
    scope: Literal["host", "pool"] = "host"
    #: Between polls of the collector. None stands for QMF_UPDATE_INTERVAL, or else 10 s.
    interval: Seconds | None = None
    #: Under the command's 10 s, so that the caller hears the cause and not just silence.
    timeout: Seconds = Seconds(8)
    #: Whom operators may act as: names, or ``@group``.
    users: tuple[str, ...] = ()
    #: Attributes that may be edited in anybody's job, besides SCHEDULING.
    editable: tuple[str, ...] = ()
    #: Whether to raise the incidents' findings, and to compare schedds for those that span hosts.
    incidents: bool = True
    compare: bool = True
    thresholds: LiveThresholds = LiveThresholds()

    def __post_init__(self) -> None:
        if self.config is not None and (not self.config or "\0" in self.config):
            raise ValueError("config: expected a path")
        for user in self.users:
            if user in ("root", "@root"):
                raise ValueError("users: nothing is ever done as root; remove it")
            if user == "condor" and os.geteuid() == 0:
                raise ValueError("users: acting as condor would lend the pool's rights; remove it")
            if not re.fullmatch(r"@?[A-Za-z_][\w.-]*", user, re.ASCII):
                raise ValueError(f"users: {user!r} is neither a user's name nor @group")
        for name in self.editable:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"editable: {name!r} is not the name of an attribute")
