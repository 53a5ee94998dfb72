"""Every finding's severity and advice, whether it comes from logs or from a running pool."""

from typing import NamedTuple


class Kind(NamedTuple):
    severity: str
    advice: str


CODES = {
    "crash": Kind(
        "error",
        "Keep the stack dump from the daemon's log, and any core file in the log folder. If the "
        "top frames are in a plugin, take it out of PLUGINS. If the schedd crashes at each start, "
        "start it with `staysail condor safe-mode`.",
    ),
    "crash-at-exit": Kind(
        "warning",
        "The daemon was stopping anyway. Suspect a plugin whose thread or exit handler runs while "
        "libraries are torn down: read the stack dump, and stop the daemon once without PLUGINS.",
    ),
    "hang-at-exit": Kind(
        "error",
        "Take the process's stacks (gdb -p PID -batch -ex 'thread apply all bt'), then kill -9 it. "
        "Suspect a plugin that waits for a frozen broker, or a file server that does not answer.",
    ),
    "lost-child": Kind(
        "critical",
        "The master will neither restart this daemon nor finish a stop. Check that the pid is "
        "gone or a zombie, stop the other daemons, kill -9 the master and start it again.",
    ),
    "stale-ha-lock": Kind(
        "critical",
        "No standby can take over while this master refreshes the lock. Make sure that its schedd "
        "is dead, then kill the master; the lock expires within HA_LOCK_HOLD_TIME. Never remove "
        "the lock while that schedd could wake.",
    ),
    "split-brain": Kind(
        "critical",
        "Two schedds may be writing one queue. Kill the older one and its master with kill -9, "
        "since a clean stop rewrites the queue. Copy the spool, check it with `staysail condor "
        "queue`, and look for jobs that ran twice.",
    ),
    "early-stop": Kind(
        "warning",
        "Find what runs at that moment after a start: a second init script or unit, a start "
        "timeout, a network hook or configuration management. If the sender is unknown, an audit "
        "rule on kill(2) names it the next time.",
    ),
    "stuck-daemon": Kind(
        "critical",
        "See what it waits for, and as whom, in /proc/PID/wchan, status and fd. A schedd that is "
        "blocked on a job's log blocks again after a restart: stop it, redirect the log with "
        "`staysail condor repair`, and start it with `staysail condor safe-mode`.",
    ),
    "output-collision": Kind(
        "warning",
        "Hold or remove one of the jobs before it overwrites the other's results; with its schedd "
        "down, use `staysail condor repair`. Put $(Cluster) and $(SUBMIT_TIME) in file names: "
        "$(Schedd) and $(HOSTNAME) expand to nothing.",
    ),
    "shadow-storm": Kind(
        "error",
        "If the failures share a node, read its StarterLog and check USER_JOB_WRAPPER, disk and "
        "mounts there. If they share a user, hold those jobs and check their files. Otherwise "
        "read the ShadowLog, and check the submit host's disk, descriptors and network.",
    ),
    "pool-dry": Kind(
        "warning",
        "See whether slots are free with condor_status -total; Backfill counts as free. If so, "
        "condor_q -better-analyze and LastRejMatchReason say why an idle job does not match. Check "
        "START, quotas and MAX_JOBS_RUNNING, and whether the schedd was left in safe mode.",
    ),
}
