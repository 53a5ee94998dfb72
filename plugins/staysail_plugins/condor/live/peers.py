"""Compares this schedd with the others on the broker: ``split-brain`` and ``output-collision``.

A finding is raised only from answers to this round's questions. One that is open outlasts a short
silence, and is then cleared, since nothing bears it out.
"""

import contextlib
import time
from typing import NamedTuple, NoReturn

import trio

import staysail
from staysail.console import Console, open_console

from ..incidents import Finding
from ..recovery.collisions import Use, collisions
from .desk import Desk
from .lock import LockWatcher
from .shared import DIGEST_BYTES, OutputDigests, OutputPath, Paths, ScheddHost

_MAX_AGE, _SILENCE, _TIMEOUT = 10.0, 30.0, 4.0
#: An ordinary reconnection is no finding.
_PATIENCE = 60.0
_SHOWN, _AT_ONCE = 5, 8
_BLIND = "uncompared-schedds"
#: Each host has its own.
_LOCAL = "/tmp/", "/var/tmp/", "/dev/", "/run/", "/var/lib/condor/"


class _Peer(NamedTuple):
    heard: float
    findings: list[Finding]


def are_partners(one: ScheddHost, other: ScheddHost) -> bool:
    """Whether they take turns at one queue. The lock may be mounted in different places."""
    same_name = (one.pool, one.name) == (other.pool, other.name)
    same_file = (one.lock, one.lock_inode) == (other.lock, other.lock_inode)
    return bool(one.lock and other.lock and (same_name or (same_file and one.lock_inode)))


class Peers:
    def __init__(
        self, agent: staysail.Agent, lock: LockWatcher, paths: Paths, desk: Desk, interval: float
    ) -> None:
        self._agent, self._lock, self._paths, self._desk = agent, lock, paths, desk
        self._interval = interval
        self._peers: dict[str, _Peer] = {}
        #: By agent: the two pids that ran at once in the last round.
        self._overlaps: dict[str, tuple[int, int]] = {}
        #: By agent: both versions, and the digests that they have in common.
        self._common: dict[str, tuple[tuple[str, str], list[bytes]]] = {}
        self._turns = trio.CapacityLimiter(_AT_ONCE)

    async def run(self) -> NoReturn:
        # A console hears every agent's heartbeat, so none is opened until there is a use for it.
        while not self._has_stake():
            await trio.sleep(min(self._interval, 1))
        async with open_console(self._agent, allow_offline=True) as console:
            connected = trio.current_time()
            while True:
                await self._compare(console)
                if console.status.connected:
                    connected = trio.current_time()
                    self._agent.clear_finding(_BLIND)
                elif not await self._agent.aflush(1):
                    connected = trio.current_time()  # an outage, which the agent reports
                elif trio.current_time() - connected > _PATIENCE:
                    self._agent.raise_finding(
                        _BLIND,
                        f"cannot read what other schedds publish: {console.status.last_error}",
                        advice="Give this login an observer's permissions too, or set compare = "
                        "false. Until then split-brain and output-collision go unnoticed.",
                    )
                await trio.sleep(self._interval)

    def _has_stake(self) -> bool:
        own = self._lock.describe()
        return bool(own.lock or own.paths_version)

    async def _compare(self, console: Console) -> None:
        others: dict[str, ScheddHost] = {}
        if self._has_stake():
            with contextlib.suppress(staysail.RequestError):
                answers = await console.get(ScheddHost, timeout=_TIMEOUT)
                for record in answers.items:
                    with contextlib.suppress(staysail.InvalidValueError):
                        if (other := record.to(ScheddHost)).age <= _MAX_AGE:
                            others[record.agent] = other
        else:
            self._peers.clear()
        own = self._lock.describe()
        others.pop(self._agent.name, None)
        # A second sidecar may watch the same schedd.
        others = {name: each for name, each in others.items() if not self._is_own(own, each)}
        self._lock.partners = [each for each in others.values() if are_partners(own, each)]
        self._overlaps = {name: each for name, each in self._overlaps.items() if name in others}
        self._common = {name: each for name, each in self._common.items() if name in others}
        async with trio.open_nursery() as nursery:
            for name, other in others.items():
                nursery.start_soon(self._judge, console, own, name, other)
        now = trio.current_time()
        limit = max(_SILENCE, 2 * self._interval)
        self._peers = {name: p for name, p in self._peers.items() if now - p.heard < limit}
        self._desk.show("peers", (f for _, p in sorted(self._peers.items()) for f in p.findings))

    @staticmethod
    def _is_own(own: ScheddHost, other: ScheddHost) -> bool:
        if own.host != other.host:
            return False
        if own.lock and other.lock:
            return own.pid is not None and own.pid == other.pid
        return (own.pool, own.name) == (other.pool, other.name)

    async def _judge(self, console: Console, own: ScheddHost, name: str, other: ScheddHost) -> None:
        with contextlib.suppress(staysail.RequestError, staysail.InvalidValueError):
            if are_partners(own, other):
                found = self._split(own, name, other)
            else:
                async with self._turns:
                    found = await self._collide(console, own, name, other)
            self._peers[name] = _Peer(trio.current_time(), found)

    def _split(self, own: ScheddHost, name: str, other: ScheddHost) -> list[Finding]:
        before = self._overlaps.pop(name, None)
        if not (own.pid and other.pid):
            return []
        # Two looks that are a moment apart can fall on either side of a clean hand-over.
        self._overlaps[name] = own.pid, other.pid
        if before != self._overlaps[name]:
            return []
        summary = (
            f"two schedds are running under one HA lock: pid {own.pid} here, "
            f"and pid {other.pid} on {other.host}"
        )
        evidence = tuple(
            f"{agent}: schedd {each.name} on {each.host}, pid {each.pid}, lock {each.lock}"
            for agent, each in ((self._agent.name, own), (name, other))
        )
        return [Finding("split-brain", "schedd", summary, evidence, time.time())]

    async def _collide(
        self, console: Console, own: ScheddHost, name: str, other: ScheddHost
    ) -> list[Finding]:
        common = await self._in_common(console, own, name, other)
        pairs: list[tuple[Use, Use]] = []
        for digest in common[:_SHOWN]:
            key = {"digest": digest.hex()}
            answer = await console.get(OutputPath, agent=name, key=key, timeout=_TIMEOUT)
            for failure in answer.failures.values():
                raise failure
            for told in (record.to(OutputPath) for record in answer.items[:1]):
                theirs = Use(told.path, told.kind, name, told.job, told.owner, 0)
                if (ours := self._paths.use(digest)) and collisions([ours, theirs]):
                    pairs.append((ours, theirs))
        if not pairs:
            return []
        ours, theirs = pairs[0]
        summary = (
            f"job {ours.job} here and job {theirs.job} on schedd {other.name} "
            f"both write {ours.path}"
        )
        summary += f"; {len(common):,} paths collide in all" * (len(common) > 1)
        evidence = tuple(
            f"{a.path}: the {a.kind} of {a.job} ({a.owner}) on {own.name}, "
            f"and the {b.kind} of {b.job} ({b.owner}) on {other.name}"
            for a, b in pairs
        )
        return [Finding("output-collision", f"schedd {other.name}", summary, evidence, time.time())]

    async def _in_common(
        self, console: Console, own: ScheddHost, name: str, other: ScheddHost
    ) -> list[bytes]:
        """Digests are fetched again only when either side's paths have changed."""
        versions = own.paths_version, other.paths_version
        if not all(versions):
            return []
        if name not in self._common or self._common[name][0] != versions:
            answer = await console.get(OutputDigests, agent=name, timeout=_TIMEOUT)
            for failure in answer.failures.values():
                raise failure
            joined = b"".join(record.to(OutputDigests).digests for record in answer.items[:1])
            theirs = (joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES))
            common = []
            for count, digest in enumerate(filter(self._paths.jobs.__contains__, theirs), 1):
                use = self._paths.use(digest)
                if use and (own.host == other.host or not use.path.startswith(_LOCAL)):
                    common.append(digest)
                if count % 200 == 0:
                    await trio.lowlevel.checkpoint()
            self._common[name] = versions, common
        return self._common[name][1]
