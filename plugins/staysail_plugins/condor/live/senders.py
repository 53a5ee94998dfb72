"""Who told the master to stop. It reads /proc and looks users up, so it blocks."""

import shlex

import staysail

from ...process import procfs
from ...process.history import History, Sighting
from ...process.masking import mask
from ..secrets import scrub

_MAX_COMMAND = 300


class StopOrdered(staysail.Event, schema="condor.stop_ordered", severity="notice"):
    """This host's master has been told to stop. A command such as condor_off has no sender."""

    signal: str
    sender_pid: int | None = None
    sender_user: str | None = None
    sender_command: str | None = None
    evidence: list[str]


def _command(process: Sighting) -> str:
    return scrub(shlex.join(mask(process.argv)))[:_MAX_COMMAND]


def name_sender(history: History, signal: str, pid: int, uid: int) -> StopOrdered:
    user, command = procfs.user_name(uid), None
    if sender := history.identify(pid, uid):
        command = _command(sender)
        evidence = [f"sender: pid {pid}, user {user}: {command}"]
        evidence += (f"started by pid {p.pid}: {_command(p)}" for p in history.ancestors(sender))
    elif pid:
        evidence = [f"sender: pid {pid}, user {user}, which ended before it was seen"]
        evidence += (
            f"recent, of that user: pid {p.pid}: {_command(p)}" for p in history.newest(uid)
        )
    else:
        evidence = ["sender: the kernel, or a process outside this container"]
    return StopOrdered(
        signal=signal, sender_pid=pid, sender_user=user, sender_command=command, evidence=evidence
    )
