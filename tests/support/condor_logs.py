"""Daemon logs for tests, in HTCondor's words. An entry is (seconds from START, message)."""

from datetime import datetime, timedelta

START = datetime(2026, 4, 13, 11, 0, 0)
NODE = "slot1@{node} <10.0.0.7:9618?addrs=10.0.0.7-9618&alias={node}> for {user}"


def written(entries, form="%m/%d/%y %H:%M:%S ", start=START):
    """The text of a log. A message whose time is None gets no timestamp."""
    return "".join(
        f"{'' if at is None else (start + timedelta(seconds=at)).strftime(form)}{text}\n"
        for at, text in entries
    )


def spawned(at, name="schedd", pid=200):
    return at, f'Started DaemonCore process "/usr/sbin/condor_{name}", pid and pgroup = {pid}'


def boot(at, version="23.9.6", pid=100):
    return [
        (at, "** condor_master (CONDOR_MASTER) STARTING UP"),
        (at, f"** $CondorVersion: {version} 2024-08-08 $"),
        (at, f"** PID = {pid}"),
        spawned(at, pid=pid + 100),
    ]


def exiting(at, name="schedd", pid=200):
    return at, f"**** condor_{name} (condor_{name.upper()}) pid {pid} EXITING WITH STATUS 0"


def stop(at, sender=None):
    return [
        *([(at, f"Caught SIGQUIT: si_pid={sender} si_uid=0")] if sender else []),
        (at, "Got SIGQUIT.  Performing fast shutdown."),
        (at, "Sent SIGQUIT to SCHEDD (pid 200)"),
        (at + 1, "The SCHEDD (pid 200) exited with status 0"),
        (at + 1, "All daemons are gone.  Exiting."),
        exiting(at + 1, "master", 100),
    ]


def died(at, signal=11, pid=200):
    return at, f"The SCHEDD (pid {pid}) died due to signal {signal} (Segmentation fault)"


def dump(pid=200):
    return [
        (None, f"Stack dump for process {pid} at timestamp 1000000000 (2 frames)"),
        (None, "condor_schedd(dprintf_dump_stack+0x28)[0x4f1a08]"),
    ]


def hung(at, pid=200):
    return at, f"ERROR: Child pid {pid} appears hung! Killing it hard."


def missing(at, pid=200):
    return [
        (at, f"Send_Signal error: kill({pid},15) failed: errno=3 No such process"),
        (
            at,
            f"Send_Signal: Warning: could not send signal 15 (SIGTERM) to pid {pid} "
            "(no longer exists)",
        ),
    ]


def shadow(number, began, ended, status, node="n1", user="kim"):
    job, pid, where = f"7.{number}", 5000 + number, NODE.format(node=node, user=user)
    entries = [
        (began, f"Started shadow for job {job} on {where}, (shadow pid = {pid})"),
        (ended, f"Shadow pid {pid} for job {job} exited with status {status}"),
        (ended, f"Match record ({where}, {job}) deleted"),
    ]
    return [entry for entry in entries if entry[0] is not None]


def shadows(count, status, *, lived=1, apart=5, at=0, first=0, **where):
    """Jobs that end one after another. With ``lived=None`` their starts are not in the log."""
    ends = [(first + n, at + n * apart) for n in range(count)]
    each = [shadow(n, None if lived is None else t - lived, t, status, **where) for n, t in ends]
    return sorted((entry for entries in each for entry in entries), key=lambda entry: entry[0])


def cycle(at, matched=0):
    return [
        (at, f"Negotiation ended: {matched} jobs matched"),
        (at, f"Finished negotiating for kim in local pool: {matched} matched, 1 rejected"),
    ]


def out_of_servers(at, matched=0, rejected=0):
    return at, f"Out of servers - {matched} jobs matched, 4844 jobs idle, {rejected} jobs rejected"
