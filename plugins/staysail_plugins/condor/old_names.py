"""The names that HTCondor's QMF plugins used: the CamelCase of ours, but for the tables here."""

PACKAGE = "com.redhat.grid"

#: Ours, and theirs as it was on the wire. They had no class for jobs.
CLASSES = {
    "condor.master": "master",
    "condor.collector": "collector",
    "condor.negotiator": "negotiator",
    "condor.scheduler": "scheduler",
    "condor.submitter": "submitter",
    "condor.slot": "slot",
    "condor.grid": "grid",
    "condor.job_server": "jobserver",
    "condor.submission": "submission",
}

#: Properties, methods and arguments, in any class.
EXCEPTIONS = {
    "monitor_self_cpu_usage": "MonitorSelfCPUUsage",
    "slot_id": "SlotID",
    "scheduler_ref": "schedulerRef",
    "jobserver_ref": "jobserverRef",
}

#: What a method's result was called. SubmitJob's began with the schedd's name and a #.
RESULTS = {
    "submit_job": "Id",
    "get_limits": "Limits",
    "get_stats": "Ad",
    "get_raw_config": "Value",
    "get_job_ad": "JobAd",
    "fetch_job_data": "Data",
    "get_job_summaries": "Jobs",
}

#: The keys of each limit in GetLimits.
LIMIT_KEYS = {"current": "CURRENT", "max": "MAX"}

#: Old properties that today's HTCondor no longer advertises.
GONE = {
    "condor.scheduler": ("UpdateInterval",),
    "condor.slot": ("CheckpointPlatform", "IsValidCheckpointPlatform"),
    "condor.job_server": ("PublicNetworkIpAddr",),
    "condor.grid": ("SubmitLimit", "SubmitsInProgress", "SubmitsQueued"),
}


def old_name(name: str) -> str:
    """The old name of a property, method or argument."""
    return EXCEPTIONS.get(name) or "".join(word.capitalize() for word in name.split("_"))
