"""Becoming a job's owner."""

import contextlib
import grp
import os
import pwd
from collections.abc import Sequence

from .bindings import htcondor2
from .channel import Channel, Failure


def become(channel: Channel, user: str, allowed: Sequence[str]) -> None:
    """For good. Import everything first, since the user may not be able to read our Python."""
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise Failure("user-not-allowed", f"this host has no user {user!r}") from None
    uid, gid = account.pw_uid, account.pw_gid
    if uid == 0:
        raise Failure("user-not-allowed", f"nothing is done as root, and {user} has uid 0")
    if user not in allowed and not _in_group(account, allowed):
        raise Failure("user-not-allowed", f"{user} is not among the users of [plugins.condor]")
    if os.geteuid() == uid:
        return
    if os.geteuid() != 0:
        raise Failure("user-not-allowed", f"only a sidecar that is root can act as {user}")
    if uid in _daemons_uids():
        cause = "is the account of HTCondor's daemons, and acting as it would lend their rights"
        raise Failure("user-not-allowed", f"{user} {cause}")
    os.initgroups(user, gid)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    channel.die_with_parent()
    os.chdir("/")
    # Ours may lead to credentials: a Kerberos cache, a proxy, or a home that holds tokens.
    os.environ.clear()
    os.environ.update(HOME=account.pw_dir, USER=user, LOGNAME=user, PATH=os.defpath)


def _daemons_uids() -> set[int]:
    """By uid, since an alias or a group in ``users`` leads to the same account."""
    uids = set()
    for ids in (os.environ.get("CONDOR_IDS"), htcondor2.param.get("CONDOR_IDS")):
        with contextlib.suppress(ValueError):
            uids.add(int(str(ids).partition(".")[0]))
    with contextlib.suppress(KeyError):
        uids.add(pwd.getpwnam("condor").pw_uid)
    # CONDOR_IDS may be in the master's environment alone, but the logs are the daemons' own.
    with contextlib.suppress(OSError):
        uids.add(os.stat(htcondor2.param.get("LOG", "")).st_uid)
    return uids


def _in_group(account: pwd.struct_passwd, allowed: Sequence[str]) -> bool:
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    for name in allowed:
        with contextlib.suppress(KeyError):
            if name.startswith("@") and grp.getgrnam(name[1:]).gr_gid in groups:
                return True
    return False
