"""What each round does, as data. A plan depends on the seed and the round's number alone."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Literal, NamedTuple

Verb = Literal["start", "link", "await", "wait", "impose", "lift", "cut", "recover", "stop"]

_PHRASES: dict[Verb, str] = {
    "start": "start the daemon",
    "link": "let it connect",
    "await": "wait until it is {}",
    "wait": "wait",
    "impose": "begin {}",
    "lift": "end {}",
    "cut": "reset its connections",
    "recover": "expect it back",
    "stop": "stop the daemon",
}
_AMOUNTS = {"": " {:g} s", "latency": " of {:g} s", "stall": " at byte {:g}"}
_AMOUNTS |= {"trickle": " at {:g} bytes/s"}


class Step(NamedTuple):
    """``what`` is a fault or a moment. ``amount`` is a time, a size, a rate or a fault's seed."""

    verb: Verb
    what: str = ""
    amount: float = 0

    def __str__(self) -> str:
        amount = _AMOUNTS.get(self.what, "") if self.verb in ("wait", "impose") else ""
        return _PHRASES[self.verb].format(self.what) + amount.format(self.amount)


class Plan(NamedTuple):
    """Faults that are still in force at the last step end after it."""

    number: int
    scenario: str
    steps: Sequence[Step]


START, LINK, CUT, RECOVER, STOP = (Step(v) for v in ("start", "link", "cut", "recover", "stop"))


class Dice:
    """Times are even on a log scale, because races sit in the first milliseconds."""

    def __init__(self, seed: int, number: int, max_outage: float) -> None:
        self.rng = Random(f"{seed}/{number}")
        self._max_outage = max_outage

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return float(f"{low * (high / low) ** self.rng.random():.2g}")

    def instant(self) -> Step:
        return Step("wait", amount=self.between(0.0001, 0.01))

    def pause(self) -> Step:
        return Step("wait", amount=self.between(0.005, 0.3))

    def outage(self) -> Step:
        return Step("wait", amount=self.between(self._max_outage / 20, self._max_outage))

    def down(self) -> Step:
        return Step("impose", "broker-kill" if self.chance(0.5) else "broker-stop")


def _lift(fault: Step) -> Step:
    return Step("lift", fault.what)


def _warm(dice: Dice) -> list[Step]:
    return [START, LINK, dice.pause()]


def _dark(fault: Step) -> list[Step]:
    """Start into a fault that refuses. One attempt is let in, to show that the daemon is up."""
    door = Step("impose", "accept-then-close")
    return [door, START, fault, _lift(door)]


def _steady(dice: Dice) -> list[Step]:
    return [*_dark(dice.down()), dice.outage(), STOP] if dice.chance(0.3) else [*_warm(dice), STOP]


def _restart(dice: Dice) -> list[Step]:
    down = dice.down()
    if dice.chance(0.25):
        return [*_dark(down), _lift(down), RECOVER, dice.pause(), down, STOP]
    return [*_warm(dice), down, dice.outage(), _lift(down), RECOVER, dice.pause(), STOP]


def _thaw(dice: Dice) -> list[Step]:
    freeze = Step("impose", "broker-freeze")
    after = RECOVER if dice.chance(0.5) else dice.instant()
    return [*_warm(dice), freeze, dice.outage(), _lift(freeze), after, STOP]


def _toggle(dice: Dice) -> list[Step]:
    down = dice.down()
    if dice.chance(0.25):
        return [*_dark(down), _lift(down), dice.pause(), STOP]
    return [*_warm(dice), down, dice.pause(), STOP]


def _frozen(dice: Dice) -> list[Step]:
    return [*_warm(dice), Step("impose", "broker-freeze"), dice.outage(), STOP]


def _network(
    name: str, amount: Callable[[Dice], float] = lambda _: 0, *, cut: bool = False
) -> Callable[[Dice], list[Step]]:
    """``cut`` is for a fault that only new connections meet."""

    def steps(dice: Dice) -> list[Step]:
        fault = Step("impose", name, amount(dice))
        if dice.chance(0.7):
            opening = [*_warm(dice), fault, *([CUT] if cut else [])]
        else:
            opening = _dark(fault) if name in ("refused", "flapping") else [fault, START]
        if cut and name != "refused" and CUT in opening:
            opening.append(Step("await", "reconnecting"))
        ending = [_lift(fault), RECOVER, STOP] if dice.chance(0.3) else [STOP]
        return [*opening, dice.outage(), *ending]

    return steps


def _seed(dice: Dice) -> float:
    return dice.rng.randrange(10**6)


def _handshake_byte(dice: Dice) -> float:
    # The login takes under 128 bytes. RabbitMQ's open, begin and attach take most of a kilobyte.
    return dice.rng.randrange(128 if dice.chance(0.5) else 1024)


def _hold(dice: Dice, at_byte: int) -> list[Step]:
    """Either keep the daemon in a moment, or race it through."""
    return [Step("impose", "stall", at_byte)] if dice.chance(0.5) else []


def _connecting(dice: Dice) -> list[Step]:
    return [*_hold(dice, 0), START, STOP]


def _authenticating(dice: Dice) -> list[Step]:
    hold = _hold(dice, dice.rng.randrange(8, 40))
    return [*hold, START, Step("await", "authenticating"), dice.instant(), STOP]


def _reconnecting(dice: Dice) -> list[Step]:
    hold = _hold(dice, dice.rng.randrange(128))
    return [*_warm(dice), *hold, CUT, Step("await", "reconnecting"), dice.instant(), STOP]


SCENARIOS: dict[str, Callable[[Dice], list[Step]]] = {
    "steady": _steady,
    "restart": _restart,
    "thaw": _thaw,
    "toggle": _toggle,
    "frozen": _frozen,
    "refused": _network("refused", cut=True),
    "accept-then-close": _network("accept-then-close", cut=True),
    "silent-drop": _network("silent-drop"),
    "reset": _network("reset"),
    "stall": _network("stall", _handshake_byte, cut=True),
    "trickle": _network("trickle", lambda dice: dice.between(20, 2000)),
    "latency": _network("latency", lambda dice: dice.between(0.01, 1)),
    "garbage": _network("garbage", _seed),
    "not-reading": _network("not-reading"),
    "flapping": _network("flapping", _seed),
    "connecting": _connecting,
    "authenticating": _authenticating,
    "reconnecting": _reconnecting,
}
MAX_OUTAGE = 0.5


def plan_round(
    seed: int, number: int, scenarios: Sequence[str] = (), max_outage: float = MAX_OUTAGE
) -> Plan:
    """Rounds count from 1, and are dealt from a deck that is shuffled each time it runs out."""
    deck = [name for name in SCENARIOS if name in scenarios or not scenarios]
    deal, place = divmod(number - 1, len(deck))
    Random(f"{seed}/deck/{deal}").shuffle(deck)
    return Plan(number, deck[place], SCENARIOS[deck[place]](Dice(seed, number, max_outage)))
