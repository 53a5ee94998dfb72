"""Finding a daemon of this host, and making sure that it will listen."""

from typing import Any

from .bindings import classad2, htcondor2
from .channel import Channel, Failure

_TYPES = {"master": "DaemonMaster", "schedd": "Scheduler", "negotiator": "Negotiator"}


def locate(daemon: str, advertised: str | None) -> Any:
    """The address file comes first: it needs no collector, and is right just after a restart."""
    try:
        with open(htcondor2.param[f"{daemon}_address_file"], errors="replace") as file:
            address = file.readline().strip() or advertised
    except (KeyError, OSError):
        address = advertised
    if not address:
        raise Failure("not-reached", f"nothing was sent: the {daemon} has not told its address")
    version = htcondor2.version()
    return classad2.ClassAd(
        {"MyType": _TYPES[daemon], "MyAddress": address, "CondorVersion": version}
    )


def approach(channel: Channel, daemon: str, advertised: str | None, level: str) -> Any:
    """Locate a daemon, to change something at that level of authorisation.

    The bindings' errors do not tell whether a command went out, and a daemon drops some without a
    word if it does not trust the sender. A ping tells both apart beforehand.
    """
    location = locate(daemon, advertised)
    channel.commit()
    try:
        answer = htcondor2.ping(location, level)
    except Exception as error:
        raise Failure(
            "not-reached",
            f"nothing was sent: the {daemon} cannot be reached, or ALLOW_{level} leaves us out"
            f" ({error})",
        ) from None
    if not answer.get("AuthorizationSucceeded", True):
        user = answer.get("MyRemoteUserName", "the sidecar")
        raise Failure("denied", f"nothing was sent: the {daemon}'s ALLOW_{level} leaves out {user}")
    return location


def plain(value: Any) -> Any:
    """A literal as itself, and any other expression as text."""
    if isinstance(value, classad2.Value):
        return None
    return value if isinstance(value, bool | int | float | str) else str(value)
