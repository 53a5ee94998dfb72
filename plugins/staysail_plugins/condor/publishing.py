"""Keeps the published objects in step with the view."""

from typing import Any

import trio

import staysail

from . import ads
from .control import Control, Controlled
from .master import Master
from .model import Advertised, Collector, Grid, Slot, Submitter
from .negotiator import Negotiator
from .scheduler import Scheduler
from .view import Daemon

CLASSES: dict[str, type[Advertised]] = {
    "master": Master,
    "collector": Collector,
    "negotiator": Negotiator,
    "scheduler": Scheduler,
    "submitter": Submitter,
    "slot": Slot,
    "grid": Grid,
}
SUBSYSTEMS = {
    "master": "MASTER",
    "collector": "COLLECTOR",
    "negotiator": "NEGOTIATOR",
    "scheduler": "SCHEDD",
}
_KEYS = {"submitter": ("name", "schedd_name"), "grid": ("name", "schedd_name", "owner")}

Key = tuple[str, ...]


class Publisher:
    """This host's daemons have objects with or without an ad, and keep the last that they had.

    So their methods work while the collector is down, and a dead daemon shows as one.
    """

    def __init__(self, agent: staysail.Agent, control: Control) -> None:
        self._agent, self._control, self._view = agent, control, control.view
        self._objects: dict[str, dict[Key, Advertised]] = {kind: {} for kind in CLASSES}
        #: The values from each local daemon's latest ad.
        self._local: dict[str, dict[str, Any]] = {}
        agent.declare(*CLASSES.values())

    def name_of(self, kind: str) -> str:
        """What this host's daemon of that kind is called."""
        known = self._local.get(kind)
        return str(known["name"]) if known else self._view.configured_name(SUBSYSTEMS[kind])

    def values_of(self, kind: str) -> dict[str, Any]:
        """The fields from the latest ad of this host's daemon of that kind."""
        return self._local.get(kind, {})

    def is_waiting(self) -> bool:
        """Whether a daemon runs that has yet to advertise."""
        return any(
            self._view.pid(name) and not any(map(self._view.is_local, self._view.ads.get(kind, ())))
            for kind, name in SUBSYSTEMS.items()
        )

    def publish_daemons(self) -> None:
        for kind in SUBSYSTEMS:
            self._keep_only(kind, {self._put(kind, *each) for each in self._daemons(kind)})

    async def publish(self) -> None:
        self.publish_daemons()
        for kind in CLASSES.keys() - SUBSYSTEMS.keys():
            present = set()
            for count, ad in enumerate(self._view.ads.get(kind, ())):
                present.add(self._put(kind, ads.values_of(kind, ad), False))
                if count % 100 == 99:
                    await trio.lowlevel.checkpoint()
            self._keep_only(kind, present)

    def _daemons(self, kind: str) -> list[tuple[dict[str, Any], bool]]:
        view, subsystem = self._view, SUBSYSTEMS[kind]
        found = [(ads.values_of(kind, ad), view.is_local(ad)) for ad in view.ads.get(kind, ())]
        if subsystem not in view.subsystems:
            return [(values, False) for values, _ in found]
        # A host can run several of a kind. Ours has the configured name, or is the only one.
        here = [values for values, local in found if local and values["name"]]
        named = [values for values in here if values["name"] == view.configured_name(subsystem)]
        if named or (len(here) == 1 and not self._is_named(kind)):
            self._local[kind] = (named or here)[0]
        own: dict[str, Any] = {"name": self.name_of(kind), "machine": view.host}
        own["system"] = view.host
        own |= self._local.get(kind, {})
        # With no master in sight, it may be one that this user cannot see.
        unseen = Daemon("stopped") if view.daemons else None
        daemon = view.daemons.get(subsystem, unseen)
        own |= {"state": daemon and daemon.state, "pid": daemon and daemon.pid}
        if kind == "master":
            own["daemons"] = {name: each.state for name, each in sorted(view.daemons.items())}
        return [(own, True), *((v, False) for v, _ in found if v["name"] != own["name"])]

    def _is_named(self, kind: str) -> bool:
        """Whether the configured name is sure: it is given in full, or an ad has borne it out."""
        if "@" in self._view.config.get(f"{SUBSYSTEMS[kind]}_NAME", ""):
            return True
        name = self._view.configured_name(SUBSYSTEMS[kind])
        return kind in self._local and self._local[kind]["name"] == name

    def _put(self, kind: str, values: dict[str, Any], local: bool) -> Key:
        keys = {name: values[name] or "" for name in _KEYS.get(kind, ("name",))}
        values = values | keys | {"pool": self._view.config.get("COLLECTOR_HOST")}
        key = tuple(keys.values())
        known = self._objects[kind].get(key)
        target = known or CLASSES[kind](**values)
        if isinstance(target, Controlled):
            target._control, target._local = self._control, local
        if known is None:
            self._objects[kind][key] = self._agent.add(target)
        for name, value in values.items():
            if getattr(target, name) != value:
                setattr(target, name, value)
        return key

    def _keep_only(self, kind: str, present: set[Key]) -> None:
        for key in self._objects[kind].keys() - present:
            self._agent.remove(self._objects[kind].pop(key))
