"""Tasks for the negotiator."""

import contextlib
import os
import re
import time
from typing import Any

from .. import secrets
from .bindings import htcondor2
from .channel import Channel, Failure
from .contact import approach, locate, plain

# The public getPriorities() leaves out the limits, and mixes up users from the tenth on. The
# public setters refuse groups, whose names have no @.
_RAW = htcondor2.htcondor2_impl
_GET_PRIORITY = 451
_SETTERS = {"priority": 449, "factor": 459, "usage": 494}
_IN_USE = "concurrencylimit_"
_NOT_LIMITS = {"arc_gahp_command", "detected_cpus"}
#: The accountant's own, if CONCURRENCY_LIMIT_DEFAULT is not set.
_NO_LIMIT = 2308032.0
#: A shorter value turns up in others by chance.
_MIN_SECRET = 4
_PROBE = "STAYSAIL_PROBE"
#: How sites name their own secret settings. In a job's ad such names are mostly harmless.
_SECRET_ENDING = re.compile(r"(^|_)(pass|pwd?|(?<!issuer_)key|credentials?|cookie)$", re.IGNORECASE)
#: To the last @, since people do not escape one in a password.
_URL_PASSWORD = re.compile(r"(://[^/\s:]*:)\S*@")


def _report(address: str | None) -> Any:
    return _RAW._negotiator_command_return(
        locate("negotiator", address)["MyAddress"], _GET_PRIORITY
    )


class _Settings:
    """The negotiator's configuration, by names in any case."""

    def __init__(self, location: Any) -> None:
        self.remote = htcondor2.RemoteParam(location)
        self.names: dict[str, str] = {name.lower(): name for name in self.remote}

    def get(self, name: str) -> str | None:
        name = name.lower()
        if (known := self.names.get(f"negotiator.{name}") or self.names.get(name)) is None:
            return None
        value = str(self.remote[known])
        return None if value == "Not defined" else value

    def number(self, name: str, default: float) -> float:
        with contextlib.suppress(Exception):
            return float(htcondor2.classad.ExprTree(self.get(name) or "").eval())
        return default


def limits(_: Channel, address: str | None) -> dict[str, dict[str, float]]:
    report, settings = _report(address), _Settings(locate("negotiator", address))
    used = {n[len(_IN_USE) :].lower(): report[n] for n in report if n.lower().startswith(_IN_USE)}
    knobs = {name.removeprefix("negotiator.") for name in settings.names}
    names = {n.removesuffix("_limit") for n in knobs if n.endswith("_limit")} - _NOT_LIMITS
    # The report writes the dot of a group of limits as an underscore.
    names |= used.keys() - {name.replace(".", "_") for name in names}
    default, found = settings.number("CONCURRENCY_LIMIT_DEFAULT", _NO_LIMIT), {}
    for name in sorted(name for name in names if not secrets.is_secret(name)):
        group = re.split(r"[._](?=[^._]*$)", name)[0]
        fallback = default
        if group != name:
            fallback = settings.number(f"CONCURRENCY_LIMIT_DEFAULT_{group}", default)
        found[name] = {
            "current": float(used.get(name.replace(".", "_"), 0)),
            "max": settings.number(f"{name}_LIMIT", fallback),
        }
    return found


def stats(_: Channel, address: str | None, name: str) -> dict[str, Any]:
    report = _report(address)
    records: dict[str, dict[str, Any]] = {}
    for attribute in report:
        if found := re.fullmatch(r"([A-Za-z]+)(\d+)", attribute):
            records.setdefault(found[2], {})[found[1]] = plain(report[attribute])
    for record in records.values():
        if record.get("Name") == name:
            return record
    raise Failure("no-such-user", f"the negotiator has no record of {name}; a user is NAME@DOMAIN")


def account(channel: Channel, address: str | None, name: str, what: str, value: float) -> None:
    location = approach(channel, "negotiator", address, "ADMINISTRATOR")
    if "@" not in name:
        stats(channel, address, name)  # a group must exist, or this is a user without its domain
    _RAW._negotiator_command_user_value(location["MyAddress"], _SETTERS[what], name, float(value))
    _report(address)  # the command has no answer, and this one comes after it has been served


def _is_secret(name: str) -> bool:
    return any(secrets.is_secret(part) or _SECRET_ENDING.search(part) for part in name.split("."))


def get_config(_: Channel, address: str | None, name: str) -> str:
    refusal = Failure("secret", f"{name} is secret, or is made from a secret")
    if _is_secret(name) or _depends_on_secret(name):
        raise refusal
    settings = _Settings(locate("negotiator", address))
    if (value := settings.get(name)) is None:
        raise Failure("no-such-setting", f"the negotiator has no setting {name}")
    # The negotiator expands macros, and may have settings that are not in the files.
    for other in filter(_is_secret, settings.names):
        hidden = settings.get(other) or ""
        if len(hidden) >= _MIN_SECRET and hidden in value and not _is_harmless(hidden):
            raise refusal
    return _URL_PASSWORD.sub(rf"\1{secrets.HIDDEN}@", secrets.scrub(value))


def _is_harmless(value: str) -> bool:
    """Switches such as ENCRYPT_SECRETS have secret names."""
    return value.lower() in ("true", "false")


def _depends_on_secret(name: str) -> bool:
    """Whether its value changes with the secrets. No search finds one after $SUBSTR or the like."""
    htcondor2.set_subsystem("NEGOTIATOR", htcondor2.SubsystemType.Tool)
    htcondor2.reload_config()
    htcondor2.param[_PROBE] = f"$({name})"  # a direct look-up would miss NEGOTIATOR.name
    before = htcondor2.param.get(_PROBE)
    variables = [*filter(secrets.is_secret, os.environ), "CONDOR_PRIVATE_INHERIT"]
    for filler in ("1" * 300, "Z" * 300):
        os.environ.update(dict.fromkeys(variables, filler))
        for other in list(filter(_is_secret, htcondor2.param)):
            htcondor2.param[other] = filler
        if htcondor2.param.get(_PROBE) != before:
            return True
    for variable in variables:
        os.environ.pop(variable, None)
    htcondor2.set_subsystem("TOOL", htcondor2.SubsystemType.Tool)
    htcondor2.reload_config()
    return False


def set_config(channel: Channel, address: str | None, name: str, value: str, apply: bool) -> None:
    if _is_secret(name):
        raise Failure("secret", f"{name} is secret, and these arguments go on the audit trail")
    location = approach(channel, "negotiator", address, "ADMINISTRATOR" if apply else "READ")
    settings = _Settings(location)
    # Without it the negotiator says yes, and does nothing.
    if (settings.get("ENABLE_RUNTIME_CONFIG") or "").lower() not in ("true", "t", "1", "yes"):
        raise Failure("denied", "the negotiator needs ENABLE_RUNTIME_CONFIG = true")
    try:
        settings.remote[name] = value
    except htcondor2.HTCondorException as error:
        if "Failed to set remote" not in str(error):
            raise
        advice = "see its ALLOW_CONFIG and SETTABLE_ATTRS_CONFIG"
        raise Failure("denied", f"the negotiator will not set {name}; {advice}") from None
    if apply:
        htcondor2.send_command(location, htcondor2.DaemonCommand.Reconfig)
        while _Settings(location).get(name) != value:  # the parent has the deadline
            time.sleep(0.1)


def reconfig(channel: Channel, address: str | None) -> None:
    location = approach(channel, "negotiator", address, "ADMINISTRATOR")
    htcondor2.send_command(location, htcondor2.DaemonCommand.Reconfig)
    _report(address)
