"""What a repair would change, and the one transaction that does it.

The schedd refuses to start on a queue that has one bad expression in a finished transaction, so
every value is checked, by the ClassAd parser unless it is a plain literal.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from staysail import FailedError, InvalidValueError

from ..arguments import IDENTITY
from ..queue import JobAd, Mirror, Status
from ..queue.ads import Ad
from ..queue.constraints import MAX_CHARACTERS
from ..secrets import HIDDEN, is_secret, scrub

_NAME = re.compile(r"[A-Za-z_]\w{0,255}", re.ASCII)
_ID = re.compile(r"([0-9]{1,10})(?:\.([0-9]{1,10}))?")
_PLAIN = re.compile(r'-?(0|[1-9][0-9]{0,17})|true|false|"[^"\\]*"')
# The bindings parse the new syntax, which has more than the queue's: 010, 0x1F and "a" "b" would
# each stop the schedd. These tokens are common to both.
_TOKENS = re.compile(
    r"""(?:
      "(?:\\"|[^"])*+" (?![ ]*")
    | (?:(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?|\.[0-9]+) (?:[eE][-+]?[0-9]{1,3})? (?![\w.])
    | [A-Za-z_]\w*+ | \.(?![0-9]) | /(?![/*]) | [-+*%<>=!?:&|^~()\[\]{},; ]
    )++""",
    re.ASCII | re.VERBOSE,
)
#: The schedd drops a job, or runs it as somebody else, when these are wrong.
_FIXED = IDENTITY | {"qdate", "mytype", "targettype", "jobuniverse", "jobstatus"}
ACTIVE = (Status.running, Status.transferring_output, Status.suspended)


class Change(NamedTuple):
    """``before`` and ``after`` are the ad's own expressions, and None where it has none."""

    #: A job's id, or a cluster's number.
    id: str
    #: Tells the job from a later one with its id, in a queue that has been begun afresh.
    identity: str
    attribute: str
    before: str | None
    after: str | None


@dataclasses.dataclass
class Plan:
    changes: list[Change] = dataclasses.field(default_factory=list)
    #: Why a job or a cluster is left alone, by its id.
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, job: JobAd, values: Mapping[str, str | None], cluster: bool = False) -> None:
        id, ad = target(job, cluster)
        for name, after in values.items():
            if (before := ad.text(name.lower())) == after:
                continue
            if before and any(mark in before for mark in ("#...", "Key:...", HIDDEN)):
                raise InvalidValueError(f"{name} of {id} holds a secret, which undo would lose")
            self.changes.append(Change(id, identity(job, cluster), name, before, after))

    def transaction(self) -> bytes:
        lines = ["105 "]
        for id, _, name, _, after in self.changes:
            key = id if "." in id else f"0{id}.-1"
            lines.append(f"104 {key} {name}" if after is None else f"103 {key} {name} {after}")
        if any("\n" in line or "\0" in line for line in lines):
            raise InvalidValueError("a value cannot hold a line end or a NUL")
        return "\n".join([*lines, "106 ", ""]).encode(errors="surrogateescape")


def target(job: JobAd, cluster: bool) -> tuple[str, Ad]:
    return (str(job.number >> 32), job.cluster) if cluster else (job.id, job.own)


def identity(job: JobAd, cluster: bool) -> str:
    return (job.cluster.text("qdate") if cluster else job.text("GlobalJobId")) or ""


def literal(text: str, what: str) -> str:
    """As a string in the queue's old syntax, where a backslash hides only a quote."""
    if text.endswith("\\") or '\\"' in text:
        raise InvalidValueError(f"{what} cannot have a backslash at its end or before a quote")
    return _one_line('"' + text.replace('"', '\\"') + '"', what)


def _one_line(text: str, what: str) -> str:
    if not text or not text.isprintable() or len(text) > MAX_CHARACTERS:
        raise InvalidValueError(f"{what} needs 1 to {MAX_CHARACTERS:,} printable characters")
    if scrub(text) != text:
        raise InvalidValueError(f"{what} holds a secret, and a repair is shown and recorded")
    return text


async def expression(text: str, what: str) -> str:
    text = _one_line(text.strip(" "), what)
    if text.endswith('\\"') or '\\\\"' in text:  # versions of the parser differ on these
        raise InvalidValueError(f"{what} cannot end a string with a backslash")
    if not _TOKENS.fullmatch(text):
        advice = "use decimal numbers and double-quoted strings, and no comments"
        raise InvalidValueError(f"{what} is not an expression that the queue can hold; {advice}")
    if not _PLAIN.fullmatch(text):
        empty = Mirror()
        empty.loaded = True
        try:
            await empty.select(text)
        except FailedError as error:
            if error.code not in ("bad-constraint", "costly-constraint"):
                raise
            advice = "a string needs double quotes, inside the shell's quotes"
            raise InvalidValueError(f"{what} is not a ClassAd expression; {advice}") from None
    return text


async def select(mirror: Mirror, ids: Sequence[str], constraint: str | None) -> list[JobAd]:
    """The jobs that have one of the ids, if any are given, and meet the constraint."""
    if not (ids or constraint) or (constraint is not None and not constraint.strip()):
        raise InvalidValueError("name the jobs: ids such as 12 or 12.0, or --constraint EXPR")
    if constraint and not re.search(r"(?<![\w.])[A-Za-z_]", constraint):
        # A number is true, so 12.0 would choose every job.
        advice = "give an id without --constraint, or true for all jobs"
        raise InvalidValueError(f"the constraint names no attribute; {advice}")
    wanted = set()
    for id in ids:
        if not (match := _ID.fullmatch(id)):
            raise InvalidValueError("an id is a cluster's number or a job's, such as 12 or 12.0")
        wanted.add(".".join(str(int(part)) for part in match.groups() if part))

    def names(job: JobAd) -> set[str]:
        return {job.id, str(job.number >> 32)}

    if missing := wanted.difference(*map(names, mirror.jobs())):
        raise FailedError("no-such-job", f"the queue has no job {', '.join(sorted(missing)[:10])}")
    try:
        jobs = await mirror.select(constraint or "")
    except FailedError as error:
        if error.code == "bad-constraint":
            raise InvalidValueError(error.message) from None
        raise
    if not (jobs := [job for job in jobs if not wanted or names(job) & wanted]):
        raise FailedError("no-such-job", "no job meets the constraint")
    return jobs


def _move(jobs: Iterable[JobAd], to: Status, values: Mapping[str, str], now: int) -> Plan:
    plan, notes = Plan(), {}
    for job in jobs:
        if job.status in (to, Status.removed) or (
            to is Status.held and job.status is Status.completed
        ):
            plan.skipped[job.id] = f"it is {job.status.name} already"
            continue
        moved = {"JobStatus": to.value, "LastJobStatus": job.status.value}
        moved["EnteredCurrentStatus"] = now
        if job.status in ACTIVE:
            moved["CurrentHosts"] = 0  # or a starting schedd takes it for running, and idles it
            notes["a job that was running may go on until its lease ends"] = True
        if job.text("JobMaterializeDigestFile"):
            notes[f"cluster {job.number >> 32} materializes late, and may make more jobs"] = True
        plan.add(job, {name: str(number) for name, number in moved.items()} | dict(values))
    plan.notes += notes
    return plan


def hold(jobs: Iterable[JobAd], reason: str, now: int) -> Plan:
    # Code 1 is condor_hold's, which no periodic expression releases.
    values = {"HoldReason": literal(reason, "the reason"), "HoldReasonCode": "1"}
    return _move(jobs, Status.held, values | {"HoldReasonSubCode": "0"}, now)


def remove(jobs: Iterable[JobAd], reason: str, now: int) -> Plan:
    """They are only marked. The schedd writes their history and clears their spool."""
    plan = _move(jobs, Status.removed, {"RemoveReason": literal(reason, "the reason")}, now)
    plan.notes.append("the schedd writes a removal to the job's log; if that blocks, redirect it")
    return plan


async def edit(jobs: Iterable[JobAd], values: Mapping[str, str]) -> Plan:
    checked: dict[str, str] = {}
    for name, text in values.items():
        if not _NAME.fullmatch(name):
            raise InvalidValueError("an attribute's name has only letters, digits and underscores")
        if name.lower() in _FIXED:
            advice = "; use hold or remove" * (name.lower() == "jobstatus")
            raise InvalidValueError(f"{name} cannot be edited{advice}")
        if is_secret(name):
            raise InvalidValueError(f"{name} may hold secrets, and cannot be edited here")
        if name.lower() in map(str.lower, checked):
            raise InvalidValueError(f"{name} is given twice")
        checked[name] = await expression(text, f"the value of {name}")
    plan = Plan()
    for job in jobs:
        plan.add(job, checked)
    return plan


def redirect_log(mirror: Mirror, jobs: Iterable[JobAd], path: str) -> Plan:
    if not path.startswith("/"):
        raise InvalidValueError("the new log needs an absolute path")
    plan, values = Plan(), {"UserLog": literal(path, "the new log's path")}
    unchosen = Counter(job.number >> 32 for job in mirror.jobs())
    for job in jobs:
        if job.text("UserLog") is None:
            plan.skipped[job.id] = "it has no log"
        else:
            plan.add(job, values)
        unchosen[job.number >> 32] -= 1
        # Jobs that materialize later, and the cluster's own events, go by the cluster's ad.
        if not unchosen[job.number >> 32] and job.cluster.text("userlog"):
            plan.add(job, values, cluster=True)
    return plan
