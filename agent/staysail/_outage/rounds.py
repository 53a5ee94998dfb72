"""Plays one plan against the daemon, then checks that a Staysail daemon lost nothing."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .._amqp.url import Broker as Address
from .._errors import UnreachableError
from ..console import State
from ..testing._proxy import Moment
from .brokers import Broker
from .daemons import Daemon, Subject
from .faults import CountingProxy, Faults, broker_faults, network_faults
from .journals import Journals
from .plans import Plan, Step
from .verdicts import Failure, Result, tail
from .witness import Witness

_POLL = 0.02
#: How long a daemon gets to reach a moment that it need not reach at all.
_MOMENT_SECONDS, _MOMENT_SECONDS_IF_MISSED = 3.0, 0.3


@dataclass
class Setup:
    """What the rounds of a run share. ``check`` is called often, and may raise to end the run."""

    subject: Subject
    broker: Broker
    url: str
    check: Callable[[], None] = lambda: None
    #: More faults of the broker's, for plans to name.
    faults: Faults = field(default_factory=dict)
    #: Whether the daemon has ever reached each moment that was waited for.
    reaches: dict[str, bool] = field(default_factory=dict)
    #: False once it is known that no console can use this broker.
    subscribable: bool = True

    @property
    def replays(self) -> bool:
        """Events can be accounted for only by replay, and a dialect has none."""
        return Address(self.url).dialect is None


class _Abandoned(Exception):
    """The daemon has failed, in a way that leaves nothing more to check."""


class Round:
    """``folder`` is empty, and gets the daemon's state, its output and its stacks."""

    def __init__(self, setup: Setup, plan: Plan, folder: Path) -> None:
        self._setup, self._plan, self._folder = setup, plan, folder
        self._patience = setup.subject.patience
        self._result = Result(plan.number, plan.scenario, [str(step) for step in plan.steps])
        name, state = f"outage-{os.urandom(4).hex()}", folder / "state"
        state.mkdir(0o700)
        self._settings = {"STAYSAIL_NAME": name, "STAYSAIL_STATE_DIR": str(state)}
        self._journals = Journals(state, name, time.time_ns())
        self._proxy, self._witness = CountingProxy(setup.url), Witness(setup.url)
        self._faults = network_faults(self._proxy) | broker_faults(setup.broker) | setup.faults
        self._in_force: dict[str, contextlib.ExitStack] = {}
        self._daemons: list[Daemon] = []
        self._connections_at_cut = 0

    def play(self) -> Result:
        began, result = time.monotonic(), self._result
        self._setup.broker.start()
        with contextlib.ExitStack() as self._held:
            self._held.callback(self._journals.clear_rings)
            self._held.enter_context(self._proxy)
            self._held.callback(self._witness.close)
            if self._setup.subscribable and self._setup.replays:
                self._witness.open()
                self._setup.subscribable = self._witness.is_open
            with contextlib.suppress(_Abandoned):
                for step in self._plan.steps:
                    self._take(step)
                if self._uses_staysail():
                    self._account()
        first = self._daemons[0]
        result.status, result.exit_seconds = first.status, first.exit_seconds
        result.output, result.seconds = tail(first.log), time.monotonic() - began
        return result

    def _take(self, step: Step) -> None:
        match step.verb:
            case "start":
                self._start()
            case "link":
                self._await("open")
                self._daemons[-1].note_clients()
            case "await" if step.what == "reconnecting":
                self._await("connecting", self._connections_at_cut)
            case "await":
                self._await("authenticating")
            case "wait":
                self._until(lambda: False, step.amount)
            case "impose":
                self._impose(step.what, step.amount)
            case "lift":
                self._in_force.pop(step.what).close()
            case "cut":
                with self._proxy.severed():
                    self._connections_at_cut = self._proxy.connections
            case "recover":
                self._recover()
            case "stop":
                self._stop()

    def _impose(self, name: str, amount: float) -> None:
        if name in ("broker-stop", "broker-kill"):
            self._witness.close()
        block = self._in_force[name] = self._held.enter_context(contextlib.ExitStack())
        block.enter_context(self._faults[name](amount))

    def _fail(self, failures: list[Failure]) -> None:
        again = "on its second start, " * (len(self._daemons) > 1)
        self._result.failures += [Failure(code, again + message) for code, message in failures]

    def _abandon(self, *failures: Failure) -> _Abandoned:
        self._fail(self._daemons[-1].abandon(*failures))
        return _Abandoned()

    def _until(self, condition: Callable[[], object], seconds: float, *, nap: bool = True) -> bool:
        """Wait while the daemon is meant to be running. Unless ``nap``, the condition waits."""
        give_up = time.monotonic() + seconds
        while not condition():
            self._setup.check()
            if early := self._daemons[-1].early_end():
                raise self._abandon(early)
            if give_up - time.monotonic() > _POLL:
                self._witness.drain()
            if (left := give_up - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, _POLL) * nap)
        return True

    def _passes(self, moment: Moment, count: int, seconds: float) -> bool:
        return self._until(
            lambda: self._proxy.passed(moment, count=count, timeout=_POLL), seconds, nap=False
        )

    def _launch(self, log: str) -> None:
        setup = self._setup
        daemon = Daemon(setup.subject, self._proxy, self._settings, self._folder / log, setup.check)
        self._held.callback(daemon.tree.kill)
        self._daemons.append(daemon)

    def _start(self) -> None:
        self._launch("daemon.log")
        try:
            if not self._passes("connecting", 0, self._patience):
                raise self._abandon()
        except _Abandoned:
            if not self._proxy.passed("connecting", timeout=0.2):
                when = "" if self._result.failures else f" in {self._patience:g} s"
                advice = "it must use STAYSAIL_BROKER, or {url}, or {host} and {port}"
                never = Failure("never-connected", f"it did not reach the proxy{when}; {advice}")
                self._result.failures.insert(0, never)
            raise

    def _await(self, moment: Moment, count: int = 0) -> None:
        """Not every daemon uses SASL, reconnects, or even speaks AMQP."""
        reaches = self._setup.reaches
        seconds = _MOMENT_SECONDS if reaches.get(moment, True) else _MOMENT_SECONDS_IF_MISSED
        reached = self._passes(moment, count, seconds)
        reaches[moment] = reached or reaches.get(moment, False)
        if not reached:
            what = {"open": "open an AMQP connection", "connecting": "reconnect"}
            note = f"it did not {what.get(moment, 'begin SASL')} within {seconds:g} s"
            self._result.notes.append(note)

    def _uses_staysail(self) -> bool:
        """Whether it speaks our own protocol, which lets us hold it to our promises."""
        if not self._setup.replays:
            return False
        self._journals.discover(self._daemons[-1].tree.members())
        self._witness.drain()
        return bool(self._witness.tally.runs or self._journals.streams())

    def _subscribe(self) -> None:
        """A broker can listen a little before it serves."""
        give_up = time.monotonic() + self._patience
        while not self._witness.is_open:
            self._setup.check()
            if time.monotonic() > give_up:
                cause = f"cannot subscribe to the daemon's events: {self._witness.error}"
                raise UnreachableError("no-broker", cause)
            time.sleep(0.2 * bool(self._witness.error))
            self._witness.open()
        self._setup.subscribable = True

    def _recover(self) -> None:
        # An agent makes its journal before it opens a link, but maybe after its first attempt.
        if not self._uses_staysail():
            self._await("open")
            if not self._uses_staysail():
                return
        self._subscribe()
        if not self._until(self._witness.is_answered, self._patience):
            detail = f"it did not answer within {self._patience:g} s of the end of the fault"
            raise self._abandon(Failure("no-comeback", detail))

    def _stop(self) -> None:
        daemon = self._daemons[-1]
        self._journals.discover(daemon.tree.members())
        self._fail(daemon.stop())
        if daemon.exit_seconds is None:
            raise _Abandoned

    def _account(self) -> None:
        """Start the daemon again on its state folder, which must deliver all that it owes."""
        while self._in_force:
            self._in_force.popitem()[1].close()
        witness, tally = self._witness, self._witness.tally
        lasts = self._journals.streams()
        # In a folder of its own choosing, the daemon also holds streams from before this round.
        unjournalled = set() if self._journals.elsewhere else set(tally.runs) - set(lasts)
        earlier = {*lasts, *tally.runs}
        self._subscribe()
        self._launch("restart.log")
        if not self._until(lambda: witness.runs(State.ALIVE) - earlier, self._patience):
            detail = f"it did not announce itself within {self._patience:g} s"
            raise self._abandon(Failure("no-comeback", detail))
        # Again, as recovery may have found a ring that was on the move when we looked.
        for stream, last in self._journals.streams().items():
            if stream in lasts:
                lasts[stream] = max(lasts[stream], last)
        self._until(lambda: tally.is_settled(lasts), self._patience)
        self._fail(self._daemons[-1].stop())
        witness.drain()
        self._judge_events(lasts, unjournalled)

    def _judge_events(self, lasts: dict[str, int], unjournalled: set[str]) -> None:
        result, tally = self._result, self._witness.tally
        status = self._daemons[0].status or 0
        killed = status < 0 or status > 128
        result.events = 0
        for stream in sorted({*lasts, *unjournalled}):
            last = max(lasts.get(stream, 0), tally.highest(stream))
            result.events += last - sum(map(len, tally.holes(stream, last)))
            failure = tally.judge(stream, last, killed=killed and stream in lasts)
            if not failure and stream in unjournalled:
                detail = f"stream {stream} is in no journal, so what it had not sent is lost"
                failure = Failure("missing-event", detail)
            result.failures += filter(None, [failure])
