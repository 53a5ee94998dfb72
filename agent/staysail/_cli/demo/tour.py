"""The steps of the demo. Each does something, shows what it measured, and checks it."""

import time
from collections.abc import Mapping

from ...console import BlockingConsole, BlockingStream, EventRecord, Gap, State, connect
from .cast import HEARTBEAT, OWN_STATUS, Daemon, Hub
from .narrator import Narrator
from .stage import PATIENCE, Stage

#: Each daemon, and how many jobs wait in its queue.
_FLEET = {"worker@ams": 42, "worker@fra": 3, "worker@lon": 17}
_VICTIM = "worker@ams"
_QUEUE, _JOB_DONE = "acme.queue", "acme.job_done"
_JOBS = 1000


class Tour:
    _hub: Hub
    _console: BlockingConsole

    def __init__(self, stage: Stage, narrator: Narrator) -> None:
        self._stage, self._out = stage, narrator
        self._daemons: dict[str, Daemon] = {}
        #: The jobs whose events each daemon says that emit() accepted.
        self._emitted: dict[str, list[int]] = {}

    def play(self) -> None:
        self._start()
        with connect(self._hub.url, heartbeat=HEARTBEAT) as self._console:
            self._list()
            self._query()
            self._call()
            with self._console.events(schema=_JOB_DONE) as events:
                self._freeze()
                self._stop()
                self._look()
                self._recover()
                self._count(events)

    def _start(self) -> None:
        out = self._out
        out.step("start", "Start a broker, and three daemons that each embed an agent")
        out.command("staysail hub")
        self._hub = Hub(self._stage)
        self._daemons = {name: Daemon(self._stage, name, jobs) for name, jobs in _FLEET.items()}
        # The yardstick for the exit.
        self._twin = Daemon(self._stage, "twin", _FLEET[_VICTIM], agent=False)
        connected = [daemon.reply()["connected"] for daemon in self._daemons.values()]
        self._twin.reply()
        out.say(f"The hub is process {self._hub.pid}, on a socket in a private folder.")
        out.check(all(connected), "every daemon has connected")
        out.record(hub=self._hub.pid, folder=str(self._stage.folder))

    def _list(self) -> None:
        self._out.step("agents", "See who is there")
        self._show_agents(State.ALIVE, "each daemon is listed as alive")

    def _query(self) -> None:
        out = self._out
        out.step("get", "Ask the whole fleet for its long queues")
        out.command(f"staysail get {_QUEUE} --where 'depth>10'")
        found = self._console.get(_QUEUE, where="depth>10")
        depths = {record.agent: record.values["depth"] for record in found.items}
        rows = [{"agent": each.agent, **each.values} for each in found.items]
        out.table(sorted(rows, key=lambda row: row["agent"]))
        wanted = {name: jobs for name, jobs in _FLEET.items() if jobs > 10}
        out.check(depths == wanted and not found.failures, "all answered, and only these match")
        out.record(depths=depths)

    def _call(self) -> None:
        out = self._out
        out.step("call", "Call a method inside one daemon")
        out.command(f"staysail call {_VICTIM} {_QUEUE} purge older_than=60")
        began = time.monotonic()
        purged = self._console.call(_VICTIM, _QUEUE, "purge", {"older_than": 60.0})
        seconds = time.monotonic() - began
        depths = [each.values["depth"] for each in self._console.get(_QUEUE, agent=_VICTIM).items]
        out.say(f"It returned {purged} after {seconds * 1000:.1f} ms.")
        before = _FLEET[_VICTIM]
        left = before - purged
        out.check(depths == [left], f"the queue went from {before} jobs to {left}")
        out.record(result=purged, seconds=round(seconds, 6))

    def _freeze(self) -> None:
        out = self._out
        out.step("freeze", "Freeze the broker. The daemons keep working")
        out.command(f"kill -STOP {self._hub.pid}")
        self._hub.freeze()
        self._frozen_at = time.monotonic()
        self._emitted, slowest = self._work(_JOBS)
        total = sum(map(len, self._emitted.values()))
        out.say(f"They emitted {total:,} events. The slowest emit() took {slowest * 1000:.2f} ms.")
        out.check(total == _JOBS * len(_FLEET), "no event was dropped")
        out.record(emitted=total, slowest_emit_seconds=round(slowest, 6))

    def _stop(self) -> None:
        out, daemon = self._out, self._daemons[_VICTIM]
        out.step("stop", f"Stop {_VICTIM}, with the broker frozen and its events undelivered")
        out.command(f"kill -TERM {daemon.pid}")
        status, seconds = daemon.stop()
        _, plain = self._twin.stop()
        out.say(f"It exited with status {status} after {seconds:.2f} s.")
        out.say(f"The same program with its agent disabled took {plain:.2f} s.")
        out.check(status == OWN_STATUS, f"the status is the daemon's own, sys.exit({OWN_STATUS})")
        out.check("Traceback" not in self._stage.output(_VICTIM), "it printed no traceback")
        out.record(status=status, seconds=round(seconds, 6), disabled_seconds=round(plain, 6))

    def _look(self) -> None:
        self._out.step("outage", "See what a connected console says meanwhile")
        self._await_fleet(State.UNKNOWN)
        # Until the daemons give up their links too, a thaw would need no recovery at all.
        logs = [name for name in _FLEET if name != _VICTIM]
        self._stage.wait_until(lambda: all(map(self._stage.output, logs)), "the daemons to notice")
        self._show_agents(State.UNKNOWN, "it is cut off, so it calls nobody alive or dead")

    def _recover(self) -> None:
        out = self._out
        out.step("recover", f"Thaw the broker, and start {_VICTIM} again")
        out.command(f"kill -CONT {self._hub.pid}")
        self._hub.thaw()
        thawed = time.monotonic()
        self._daemons[_VICTIM] = Daemon(self._stage, _VICTIM, _FLEET[_VICTIM], first_job=_JOBS)
        self._daemons[_VICTIM].reply()
        self._await_fleet(State.ALIVE)
        outage, seconds = thawed - self._frozen_at, time.monotonic() - thawed
        out.say(f"The outage lasted {outage:.1f} s, and the fleet was back {seconds:.1f} s later.")
        self._show_agents(
            State.ALIVE,
            "each daemon is alive; the epoch counts its starts",
            outage_seconds=round(outage, 3),
            seconds=round(seconds, 3),
        )

    def _count(self, events: BlockingStream[EventRecord | Gap]) -> None:
        out = self._out
        out.step("events", "Count what reached a subscriber that listened throughout")
        out.command(f"staysail events --schema {_JOB_DONE}")
        # One more job each marks the end, so that a late duplicate is counted too.
        self._work(1)
        received: dict[str, list[int]] = {name: [] for name in _FLEET}
        gaps, unfinished = dict.fromkeys(_FLEET, 0), set(_FLEET)
        while unfinished:
            try:
                item = events.receive(PATIENCE)
            except TimeoutError:
                break
            if isinstance(item, Gap):
                gaps[item.agent] += 1
            elif item.values["job"] == _JOBS:
                unfinished.discard(item.agent)
            else:
                received[item.agent].append(item.values["job"])
        rows: list[Mapping[str, object]] = [
            {
                "agent": name,
                "emitted": len(self._emitted[name]),
                "received": len(jobs),
                "duplicates": len(jobs) - len(set(jobs)),
                "gaps": gaps[name],
            }
            for name, jobs in received.items()
        ]
        out.table(rows)
        total = sum(map(len, self._emitted.values()))
        out.check(
            received == self._emitted and not unfinished and not any(gaps.values()),
            f"all {total:,} events from the outage arrived, once and in order",
        )
        out.record(agents=rows)

    def _work(self, jobs: int) -> tuple[dict[str, list[int]], float]:
        """Returns what each daemon emitted, and the seconds of the slowest ``emit``."""
        for daemon in self._daemons.values():
            daemon.order(jobs)
        replies = {name: daemon.reply() for name, daemon in self._daemons.items()}
        accepted = {name: reply["accepted"] for name, reply in replies.items()}
        return accepted, max(reply["slowest"] for reply in replies.values())

    def _fleet_is(self, state: State) -> bool:
        seen = [(each.name, each.pid, each.state) for each in self._console.agents()]
        return seen == [(name, daemon.pid, state) for name, daemon in self._daemons.items()]

    def _await_fleet(self, state: State) -> None:
        self._stage.wait_until(lambda: self._fleet_is(state), f"every agent to be {state}")

    def _show_agents(self, state: State, claim: str, **figures: object) -> None:
        if state is State.ALIVE:  # a new command could not even connect to a frozen broker
            self._out.command("staysail agents")
        rows = [
            {"name": each.name, "state": str(each.state), "epoch": each.epoch, "pid": each.pid}
            for each in self._console.agents()
        ]
        self._out.table(rows)
        self._out.check(self._fleet_is(state), claim)
        self._out.record(agents=rows, **figures)
