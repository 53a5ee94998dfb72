"""Puts the witnesses together. Each has its own task, so a dead mount holds up only one."""

from collections.abc import Callable

import trio

import staysail

from ...process.lanes import Lane, Offload
from ..control import Control
from ..queue import Mirror
from .desk import Desk
from .lock import LockWatcher
from .peers import Peers
from .reading import Reader
from .shared import OutputDigests, OutputPath, Paths, ScheddHost
from .vitals import Vitals


async def serve_incidents(
    agent: staysail.Agent,
    offload: Offload,
    control: Control,
    mirror: Callable[[], Mirror | None],
    schedd_name: Callable[[], str],
) -> None:
    settings, view, desk = control.settings, control.view, Desk(agent)
    if not settings.incidents:
        return
    vitals, interval = Vitals(offload, control, mirror, desk), settings.thresholds.compare_every

    async def as_schedd_host() -> None:
        paths = Paths(mirror)
        lock = LockWatcher(Lane(offload), control, schedd_name, paths, desk)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lock.run)
                if settings.compare:
                    agent.serve(ScheddHost, lock.lookup)
                    agent.serve(OutputDigests, paths.digests)
                    agent.serve(OutputPath, paths.path)
                    nursery.start_soon(paths.run, interval)
                    nursery.start_soon(Peers(agent, lock, paths, desk, interval).run)
                while "SCHEDD" in view.subsystems:
                    await trio.sleep(1)
                nursery.cancel_scope.cancel()
        finally:
            for served in (ScheddHost, OutputDigests, OutputPath):
                agent.serve(served, None)
        desk.show("lock", ())
        desk.show("peers", ())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(vitals.run)
        nursery.start_soon(Reader(agent, offload, control, mirror, desk, vitals).run)
        while True:  # a reconfig can add a schedd, or take it away
            if "SCHEDD" in view.subsystems:
                await as_schedd_host()
            await trio.sleep(1)
