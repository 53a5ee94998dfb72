"""Puts the parts together."""

from collections.abc import Mapping
from typing import Any

import trio

import staysail
from staysail.settings import read

from ..process.lanes import Lane
from . import knobs
from .control import Control
from .daemons import DaemonWatcher
from .job_server import JobServer
from .live import serve_incidents
from .polling import AdPoller
from .publishing import Publisher
from .pushes import Pushes
from .queue import Files, Mirror, serve_queue
from .recovery.service import serve_recovery
from .settings import CondorSettings
from .view import PoolView
from .workers import Workers


class CondorPlugin(staysail.Plugin):
    """Publishes this host's HTCondor daemons, slots and jobs, and serves their methods."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = read(CondorSettings, settings)
        self.view = PoolView()
        #: Replaced when the schedd's name or queue file changes. None on a host with no schedd.
        self.mirror: Mirror | None = None

    async def run(self, agent: staysail.Agent) -> None:
        workers = Workers(self.settings.config, self.settings.timeout)
        control = Control(self.settings, self.view, workers)
        publisher = Publisher(agent, control)
        poller = AdPoller(agent, control, publisher)
        await poller.prepare()
        watcher = DaemonWatcher(agent, self.view, Lane(self.offload))
        try:
            await watcher.prepare()
            publisher.publish_daemons()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(poller.run)
                nursery.start_soon(serve_recovery, agent, self.offload, control)
                nursery.start_soon(watcher.run, poller.daemons_changed)
                nursery.start_soon(self._serve_queue, agent, control, publisher)
                sources = lambda: self.mirror, lambda: publisher.name_of("scheduler")
                nursery.start_soon(serve_incidents, agent, self.offload, control, *sources)
                pushes = Pushes(agent, lambda: self.mirror, poller, watcher)
                nursery.start_soon(pushes.run, self.view.config.get("LOCK", ""))
        finally:
            watcher.close()

    async def _serve_queue(
        self, agent: staysail.Agent, control: Control, publisher: Publisher
    ) -> None:
        """A reconfig can add a schedd, and the schedd's first ad can correct its name."""

        def identity() -> tuple[str, str, str | None] | None:
            if "SCHEDD" not in self.view.subsystems:
                return None
            path = knobs.queue_file(self.view.config)
            return publisher.name_of("scheduler"), path, self.view.config.get("HISTORY")

        lane = Lane(self.offload)
        while True:
            while (served := identity()) is None:
                await trio.sleep(1)
            name, path, history = served
            self.mirror = Mirror()
            server = JobServer(
                self.mirror,
                control,
                # Half, since a call may search twice, or search and then read a file.
                Files(history, lane.run, self.settings.timeout / 2),
                name=name,
                scheduler_ref=staysail.Ref("condor.scheduler", {"name": name}),
                pool=self.view.config.get("COLLECTOR_HOST", ""),
                system=self.view.host,
                machine=self.view.host,
            )
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve_queue, agent, self.offload, path, server)
                while identity() == served:
                    server.copy_from(publisher.values_of("scheduler"))
                    await trio.sleep(1)
                nursery.cancel_scope.cancel()
            self.mirror = None
