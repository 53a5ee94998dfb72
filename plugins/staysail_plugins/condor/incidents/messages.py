"""The messages that matter, in the words of HTCondor 7.0 and later."""

import re
from typing import NamedTuple

_PID = r"(?P<pid>\d{1,10})"
_JOB = r"(?P<job>\d{1,10}\.\d{1,10})"
_NAME = r"(?P<name>[\w.-]{1,64})"
_STOP = r"(?P<signal>SIG(?:QUIT|TERM))"
_COUNT = r"\d{1,10}"

# Kind, the only daemon that says it, a word that is in it and in few other lines, and the words.
# A pattern's first three characters are literal. It ends with the last thing that a rule needs,
# so that a wrapped line matches only once it is whole. One with no word is not looked for in a
# large log, where other lines say the same.
_TABLE = (
    ("banner", "", "(CONDOR_", r"** \S+ \(CONDOR_(?P<name>\w{1,64})\) STARTING UP"),
    ("version", "", "$CondorVersion", r"** \$CondorVersion: (?P<major>\d\d?)\.(?P<minor>\d\d?)"),
    ("own_pid", "", "** PID", rf"** PID = {_PID}"),
    ("exiting", "", "EXITING", rf"**** \S+ \(\w+?_{_NAME}\)(?: pid {_PID})? EXITING WITH STATUS"),
    ("starting", "", "", r"Using config source"),
    ("starting", "", "", r"DaemonCore: [Cc]ommand [Ss]ocket at"),
    (
        "dump",
        "",
        "Stack dump",
        rf"Stack dump for process {_PID}(?: at timestamp (?P<at>\d{{10}}))?",
    ),
    ("caught", "", " SIG", rf"Caught {_STOP}: si_pid={_PID} si_uid=(?P<uid>-?{_COUNT})"),
    ("got", "", " SIG", rf"Got {_STOP}(?:\.|$)"),
    ("hung", "", "hung!", rf"ERROR: Child pid {_PID} appears hung"),
    ("hung", "", "hung!", rf"Child pid {_PID} is still hung"),
    ("missing", "", "Send_Signal", rf"Send_Signal error: kill\({_PID}, ?\d+\) failed: errno=3\b"),
    ("missing", "", "Send_Signal", rf"Send_Signal: .{{0,80}} pid {_PID} \(no longer exists"),
    ("ordered", "", "DC_OFF_", r"DaemonCore: .{0,200}\(DC_OFF_(?:FAST|GRACEFUL|PEACEFUL|FORCE)\)"),
    (
        "ordered",
        "",
        "DC_OFF_",
        r"Calling Handle.{0,200}\(DC_OFF_(?:FAST|GRACEFUL|PEACEFUL|FORCE)\)",
    ),
    (
        "ordered",
        "master",
        "admin command",
        r"Handling admin command (?:RESTART|DAEMONS_OFF|MASTER_OFF)",
    ),
    ("ordered", "master", "admin command", r"Got admin command \((?:45[346]|46[12]|48[45])\) and"),
    (
        "spawned",
        "master",
        "pgroup",
        rf'Started (?:DaemonCore )?process "(?P<path>[^"]{{1,500}})", pid and pgroup = {_PID}',
    ),
    (
        "sent",
        "master",
        " SIG",
        rf"Sent (?P<signal>SIG(?:QUIT|TERM|KILL)) to {_NAME} \(pid {_PID}\)",
    ),
    (
        "reaped",
        "master",
        "(pid ",
        rf"The {_NAME} \(pid {_PID}\) (?:exited|was (?P<hung>killed)"
        r"|died due to (?P<death>signal \d{1,3}|exception \w{1,64}))",
    ),
    ("restarting", "master", "restarting ", r"restarting (?P<path>.{1,500}) in \d+ seconds"),
    ("overdue", "master", "expired", rf"Timeout for fast shutdown has expired for {_NAME}"),
    ("all_gone", "master", "daemons are gone", r"All daemons are gone"),
    ("lock", "master", "HA lock", rf"Created HA lock for {_NAME}"),
    ("lock", "master", "HA lock", rf"Set HA lock for {_NAME}"),
    ("lock_expired", "master", "GetLock", r"GetLock warning: Expired lock found '(?P<path>[^']+)'"),
    (
        "shadow_started",
        "schedd",
        "Started shadow",
        rf"Started shadow for job {_JOB} on (?P<where>.{{1,1000}}), \(shadow pid = {_PID}\)",
    ),
    (
        "shadow_exited",
        "schedd",
        "Shadow pid",
        rf"Shadow pid {_PID} for job {_JOB} exited with status (?P<status>\d{{1,3}})\b",
    ),
    ("exception", "schedd", "", r"ERROR: Shadow exited with (?:job )?exception code"),
    ("job_ended", "schedd", "Shadow pid", rf"Shadow pid {_PID} for job {_JOB} reports job exit"),
    ("shadow_reused", "schedd", "Shadow pid", rf"Shadow pid {_PID} switching to job {_JOB}"),
    (
        "match_deleted",
        "schedd",
        "",  # one for each job, and it matters only after a failure
        r"Match record \((?P<where>.{1,1000}), (?P<job>\d{1,10}(?:\.|, )\d{1,10})\) deleted",
    ),
    ("released", "schedd", "Got RELEASE_CLAIM", r"Got RELEASE_CLAIM"),
    ("released", "schedd", "VACATE_SERVICE", r"Got VACATE_SERVICE"),
    (
        "negotiated",
        "schedd",
        "jobs matched",
        rf"Out of (?:servers|jobs) - (?P<matched>{_COUNT}) jobs matched, (?P<idle>{_COUNT}) jobs "
        rf"idle(?:, (?P<rejected>{_COUNT}) jobs rejected|, flock|$)",
    ),
    ("negotiated", "schedd", "jobs matched", r"Lost priority - (?P<matched>[1-9]\d{0,9}) jobs"),
    (
        "negotiated",
        "schedd",
        "jobs matched",
        rf"Negotiation ended(?::| -) (?P<matched>{_COUNT}) jobs",
    ),
    (
        "negotiated",
        "schedd",
        "Finished negotiating",
        rf"Finished negotiating for (?P<user>\S{{1,200}})(?: in local pool| in pool \S+)?: "
        rf"(?P<matched>{_COUNT}) matched, (?P<rejected>{_COUNT}) rejected",
    ),
    ("matched", "negotiator", "Successfully matched", r"Successfully matched with"),
)
# These begin with the name of the daemon that the lock is for.
_LOCK = re.compile(
    rf"{_NAME}: (?:(?P<got>Got) HA lock|Lost HA lock|HA lock (?P<busy>busy)"
    r"|HA poll detected (?P<broken>broken) lock)"
)

#: A line with none of these needs no reading.
KEYWORDS = tuple(sorted({word.encode() for _, _, word, _ in _TABLE if word} | {b"HA poll"}))
MAX_MESSAGE = 4096


class Message(NamedTuple):
    kind: str
    daemon: str
    parts: re.Match[str]


def _index() -> dict[str, list[tuple[str, str, re.Pattern[str]]]]:
    index: dict[str, list[tuple[str, str, re.Pattern[str]]]] = {}
    for kind, daemon, _, words in _TABLE:
        rest = words.lstrip("*")
        pattern = re.compile(r"\*" * (len(words) - len(rest)) + rest, re.ASCII)
        index.setdefault(words[:3], []).append((kind, daemon, pattern))
    return index


_INDEX = _index()


def classify(text: str) -> Message | None:
    """What a message says, if a rule cares. Its words must be one space apart."""
    for kind, daemon, pattern in _INDEX.get(text[:3], ()):
        if parts := pattern.match(text):
            return Message(kind, daemon, parts)
    if " HA " in text and (parts := _LOCK.match(text)):
        return Message("lock", "master", parts)
    return None


def daemon_name(word: str) -> str:
    """``SCHEDD``, or a command such as ``/usr/sbin/condor_schedd -f``, as "schedd"."""
    program = re.split(r" -", word)[0].replace("\\", "/").rpartition("/")[2]
    return program.lower().rstrip(". ").removeprefix("condor_").removesuffix(".exe")[:64]
