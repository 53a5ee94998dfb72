"""Tasks that read this host's configuration and the collector's ads, and command the master."""

import os
from collections.abc import Iterator
from typing import Any

from ..knobs import words
from .bindings import classad2, htcondor2
from .channel import Channel, Failure
from .contact import approach, plain

_AD_TYPES = {
    "master": "Master",
    "collector": "Collector",
    "negotiator": "Negotiator",
    "scheduler": "Schedd",
    "submitter": "Submitter",
    "slot": "Startd",
    "grid": "Grid",
}
#: A partitionable slot stays unclaimed when all of it has been given out.
_FREE = '(State == "Unclaimed" || State == "Backfill") && Cpus >= 1 && Memory > 0'


def configuration(_: Channel, names: list[str]) -> dict[str, str]:
    """Those settings, and the program, name and files of each daemon in DAEMON_LIST."""
    # With none, the bindings go on with their defaults.
    source = os.environ.get("CONDOR_CONFIG", "")
    if source == os.devnull:
        raise Failure("no-config", "no condor_config was found; name it in CONDOR_CONFIG")
    if source not in ("", "ONLY_ENV") and source[-1] != "|" and not os.access(source, os.R_OK):
        raise Failure("no-config", f"{source} is missing, or closed to this user")
    daemons = words(htcondor2.param.get("DAEMON_LIST", "").upper())
    suffixes = ("", "_LOG", "_NAME", "_ADDRESS_FILE")
    wanted = [*names, "DAEMON_LIST", *(name + end for name in daemons for end in suffixes)]
    return {name: str(value) for name in wanted if (value := htcondor2.param.get(name)) is not None}


def ads(
    _: Channel, attributes: dict[str, list[str]], texts: list[str], host: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Only the attributes asked for leave this process. ``texts`` are not evaluated."""
    collector, schedds = htcondor2.Collector(), list[str]()
    for kind, ad_type in _AD_TYPES.items():
        constraint = f"Machine == {classad2.quote(host)}" if host else None
        if host and kind == "grid":  # its ads name no machine
            constraint = f"member(ScheddName, {{{', '.join(map(classad2.quote, schedds))}}})"
        for ad in collector.query(htcondor2.AdType[ad_type], constraint, attributes[kind]):
            if kind == "scheduler":
                schedds.append(str(ad.get("Name")))
            names = {name.lower() for name in ad}.intersection(attributes[kind])
            yield kind, {name: _value(ad, name, name in texts) for name in names}


def _value(ad: Any, name: str, as_text: bool) -> Any:
    if as_text:
        return str(ad.lookup(name))
    value = ad[name]
    return plain(ad.eval(name) if isinstance(value, classad2.ExprTree) else value)


def free_slots(_: Channel) -> int:
    """In the whole pool."""
    return len(htcondor2.Collector().query(htcondor2.AdType.Startd, _FREE, ["State"]))


def switch(channel: Channel, address: str | None, subsystem: str, on: bool) -> None:
    master = approach(channel, "master", address, "ADMINISTRATOR")
    commands = htcondor2.DaemonCommand
    htcondor2.send_command(master, commands.DaemonOn if on else commands.DaemonOff, subsystem)
