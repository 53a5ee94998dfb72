"""Fetches the configuration and the collector's ads into the view."""

import contextlib
from typing import NoReturn

import trio

import staysail

from . import ads
from .control import Control
from .publishing import Publisher
from .view import KNOBS, Ad, Alarm
from .workers import Worker

DEFAULT_INTERVAL = 10.0
#: The least time between polls, however often it is poked.
_REST = 0.5
#: After a daemon starts, its first ad is worth a poll each second for this long.
_EAGER = 30.0
#: The bindings read the configuration once, so the worker is replaced this often.
_WORKER_AGE = 60.0
_POLL_TIMEOUT = 60.0
#: An ordinary restart of the collector is no finding.
_PATIENCE = 30.0
_RETRY = 5.0


class AdPoller:
    def __init__(self, agent: staysail.Agent, control: Control, publisher: Publisher) -> None:
        self._agent, self._publisher = agent, publisher
        self._settings, self._view, self._workers = control
        self._alarm = Alarm()
        #: The seconds that the last poll took.
        self.cost = 0.0
        self._answered = self._changed = trio.current_time()

    def poke(self) -> None:
        """Poll soon. Many pokes make one poll."""
        self._alarm.ring()

    def daemons_changed(self) -> None:
        self._publisher.publish_daemons()
        self._changed = trio.current_time()
        self.poke()

    @property
    def interval(self) -> float:
        with contextlib.suppress(KeyError, ValueError):
            old = self._settings.interval or float(self._view.config["QMF_UPDATE_INTERVAL"])
            return old if old > 0 else DEFAULT_INTERVAL
        return DEFAULT_INTERVAL

    async def prepare(self) -> None:
        """Returns once the view has the configuration."""
        while True:
            try:
                self._view.config = await self._workers.run(
                    "HTCondor's configuration",
                    "pool.configuration",
                    trio.current_time() + _POLL_TIMEOUT,
                    names=KNOBS,
                )
            except staysail.RequestError as error:
                self._agent.raise_finding(
                    "unusable-condor",
                    f"cannot read HTCondor's configuration: {error}",
                    severity="error",
                    advice="Try condor_config_val DAEMON_LIST as the sidecar's user.",
                )
                await trio.sleep(_RETRY)
            else:
                self._agent.clear_finding("unusable-condor")
                return

    async def run(self) -> NoReturn:
        while True:
            try:
                async with self._workers.open() as worker:
                    await self._serve(worker)
            except (staysail.RequestError, trio.TooSlowError) as error:
                self._complain(str(error) or f"no answer came within {_POLL_TIMEOUT:g} s")
                await self._rest()

    async def _serve(self, worker: Worker) -> None:
        retire = trio.current_time() + _WORKER_AGE
        with trio.fail_after(_POLL_TIMEOUT):
            self._view.config = await worker.ask("pool.configuration", names=KNOBS)
        while (began := trio.current_time()) < retire:
            with trio.fail_after(_POLL_TIMEOUT):
                found = await worker.ask(
                    "pool.ads",
                    attributes={kind: ads.attributes(kind) for kind in ads.CLASSES},
                    texts=ads.TEXTS,
                    host=self._view.host if self._settings.scope == "host" else None,
                )
            latest: dict[str, list[Ad]] = {kind: [] for kind in ads.CLASSES}
            for kind, ad in found:
                latest[kind].append(ad)
            self._view.ads, self._answered = latest, trio.current_time()
            self._agent.clear_finding("silent-collector")
            await self._publisher.publish()
            self.cost = trio.current_time() - began
            await self._rest()

    async def _rest(self) -> None:
        self._workers.reap()
        eager = trio.current_time() < self._changed + _EAGER and self._publisher.is_waiting()
        interval = min(self.interval, 1) if eager else self.interval
        await trio.sleep(min(_REST, interval))
        await self._alarm.sleep(max(0, interval - _REST))

    def _complain(self, cause: str) -> None:
        if trio.current_time() > self._answered + self.interval + _PATIENCE:
            self._agent.raise_finding(
                "silent-collector",
                f"the collector at {self._view.config.get('COLLECTOR_HOST')} gives no ads: {cause}",
                advice="Objects keep their last values and show their age. Try condor_status here.",
            )
