"""What HTCondor's settings imply. A setting that is not defined may be missing or empty. No I/O."""

import os
from collections.abc import Mapping

Config = Mapping[str, str]

#: What each function below reads.
QUEUE_FILE = "JOB_QUEUE_LOG", "SPOOL"
INSTANCE_LOCK = "MASTER_INSTANCE_LOCK", "LOCK"
HA_LOCK = "MASTER_HA_LIST", "HA_SCHEDD_LOCK_URL", "HA_LOCK_URL"


def words(text: str) -> list[str]:
    """The members of a list."""
    return text.replace(",", " ").split()


def queue_file(config: Config) -> str:
    return config.get("JOB_QUEUE_LOG") or os.path.join(config.get("SPOOL", ""), "job_queue.log")


def instance_lock(config: Config) -> str:
    """The file that a master locks, to keep a second one out."""
    usual = os.path.join(config.get("LOCK", ""), "InstanceLock")
    return config.get("MASTER_INSTANCE_LOCK") or usual


def is_highly_available(config: Config) -> bool:
    return "SCHEDD" in words(config.get("MASTER_HA_LIST", "").upper())


def ha_lock(config: Config) -> str | None:
    """The file that decides which host runs the schedd, if there is one."""
    url = config.get("HA_SCHEDD_LOCK_URL") or config.get("HA_LOCK_URL", "")
    if not is_highly_available(config) or not url.startswith("file:"):
        return None
    return os.path.normpath(f"/{url.removeprefix('file:').lstrip('/')}/SCHEDD.lock")
