"""Tasks that change jobs."""

from collections.abc import Sequence
from typing import Any

from .accounts import become
from .bindings import classad2, htcondor2
from .channel import Channel, Failure
from .contact import approach, locate

MAX_LISTED = 1000
#: The jobs that each action can change, and how to say that.
_ELIGIBLE = {
    "Hold": ("JobStatus != 3 && JobStatus != 4 && JobStatus != 5", "waiting or running"),
    "Release": ("JobStatus == 5", "held"),
    "Remove": ("JobStatus != 3", "still to be removed"),
    "Suspend": ("JobStatus == 2", "running"),
    "Continue": ("JobStatus == 7", "suspended"),
}


def parse(what: str, text: str) -> Any:
    """The text has been through ``arguments.expression``."""
    try:
        return classad2.ExprTree(text)
    except (classad2.ClassAdException, ValueError):
        raise Failure("bad-argument", f"{what}: it is not a ClassAd expression") from None


def old_syntax(what: str, value: Any) -> str:
    """As the schedd and submit files take it, where a backslash is mostly a plain character."""
    ad = classad2.ClassAd()
    ad["x"] = value
    text = str(ad.printOld()).removesuffix("\n").removeprefix("x = ")
    # An escape such as \n in the caller's text is the real character by now.
    if "$$(" in text or not text.replace("\t", " ").isprintable():
        raise Failure("bad-argument", f"{what}: it may hold no control character and no $$(")
    if repr(classad2.parseOne(f"x = {text}\n", classad2.ParserType.Old)) != repr(ad):
        raise Failure("bad-argument", f"{what}: HTCondor would misread a backslash in it")
    return text


def _clause(constraint: str) -> str:
    """Checked in its brackets: a string may end in a backslash only at the very end of a text."""
    return old_syntax("constraint", parse("constraint", f"({constraint})"))


def _schedd(channel: Channel, address: str | None, dry_run: bool = False) -> Any:
    if dry_run:
        return htcondor2.Schedd(locate("schedd", address))
    return htcondor2.Schedd(approach(channel, "schedd", address, "WRITE"))


def _matching(schedd: Any, constraint: str) -> list[Any]:
    try:
        return list(schedd.query(constraint, ["ClusterId", "ProcId", "Owner"]))
    except htcondor2.HTCondorException as error:
        raise Failure("condor-error", f"nothing was changed: {error}") from None


def _summary(ads: list[Any], changed: int) -> dict[str, Any]:
    ids = sorted((ad["ClusterId"], ad["ProcId"]) for ad in ads)[:MAX_LISTED]
    return {"matched": len(ads), "changed": changed, "jobs": [f"{c}.{p}" for c, p in ids]}


def _act(schedd: Any, action: str, jobs: str, reason: str) -> Any:
    # The bindings drop a reason that comes without a subcode.
    return schedd.act(htcondor2.JobAction[action], jobs, (reason, 0))


def _denied() -> Failure:
    return Failure("denied", "the schedd does not count the sidecar among its QUEUE_SUPER_USERS")


def act_on_one(channel: Channel, address: str | None, action: str, id: str, reason: str) -> None:
    totals = _act(_schedd(channel, address), action, id, reason)
    if totals["TotalSuccess"]:
        return
    if totals["TotalNotFound"]:
        raise Failure("no-such-job", f"there is no job {id} in the queue")
    if totals["TotalPermissionDenied"]:
        raise _denied()
    if totals["TotalBadStatus"] or totals["TotalAlreadyDone"]:
        raise Failure("wrong-status", f"job {id} is not {_ELIGIBLE[action][1]}")
    raise Failure("condor-error", f"the schedd could not {action.lower()} job {id}; see its log")


def act(
    channel: Channel, address: str | None, action: str, constraint: str, reason: str, dry_run: bool
) -> dict[str, Any]:
    eligible, words = _ELIGIBLE[action]
    chosen = f"{_clause(constraint)} && {eligible}"
    schedd = _schedd(channel, address, dry_run)
    ads = _matching(schedd, chosen)
    if dry_run:
        return _summary(ads, 0)
    if not ads:
        raise Failure("no-such-job", f"no job that is {words} matches the constraint")
    totals = _act(schedd, action, chosen, reason)
    if not totals["TotalSuccess"]:
        if totals["TotalPermissionDenied"]:
            raise _denied()
        raise Failure("condor-error", f"the schedd changed none of the {len(ads)} jobs")
    return _summary(ads, totals["TotalSuccess"])


def sole_owner(channel: Channel, address: str | None, constraint: str, dry_run: bool) -> str | None:
    chosen = _clause(constraint)
    owners = {str(ad["Owner"]) for ad in _matching(_schedd(channel, address, dry_run), chosen)}
    if len(owners) > 1:
        advice = 'this edit is made as the owner, so add && Owner == "NAME"'
        raise Failure("bad-argument", f"constraint: {len(owners)} users' jobs match; {advice}")
    return owners.pop() if owners else None


def edit(
    channel: Channel,
    address: str | None,
    constraint: str,
    name: str,
    value: str,
    dry_run: bool,
    if_none: str,
    user: str | None = None,
    allowed: Sequence[str] = (),
) -> dict[str, Any]:
    chosen = _clause(constraint)
    text = old_syntax("value", parse("value", value))
    if user is not None:
        become(channel, user, allowed)
        chosen += f" && Owner =?= {old_syntax('Owner', user)}"  # it may be a queue superuser
    schedd = _schedd(channel, address, dry_run)
    ads = _matching(schedd, chosen)
    if dry_run:
        return _summary(ads, 0)
    if not ads:
        raise Failure("no-such-job", if_none)
    try:
        return _summary(ads, schedd.edit(chosen, name, text))
    except htcondor2.HTCondorException as error:
        # Until the commit, it is all one transaction that the schedd drops.
        if "commit" in str(error).lower():
            raise
        raise Failure("denied", f"the schedd did not set {name}: {error}") from None
