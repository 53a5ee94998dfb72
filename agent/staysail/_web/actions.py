"""Calls and writes, from the form through its confirmation to the outcome.

An action waits here between the two, so no page has to carry a secret. It leaves ``waiting`` once,
so neither a reload nor a second click can repeat it, and it runs to its end whatever the browser
does.
"""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import trio

from .._errors import FailedError, InvalidValueError, OutcomeUnknownError, RequestError
from ..console import Console
from .guard import Problem

VIA = "web"
TIMEOUT = 30.0
_MOST_KEPT = 100
_CONFIRM_SECONDS = 600.0


class Order(NamedTuple):
    """With no ``method``, the ``values`` are written to properties."""

    agent: str
    schema: str
    key: Mapping[str, Any]
    method: str
    values: Mapping[str, Any]
    timeout: float = TIMEOUT


class Outcome(NamedTuple):
    """``kind`` is done, not-run, failed or unknown."""

    kind: str
    result: Any = None
    code: str = ""
    message: str = ""


async def carry_out(console: Console, order: Order) -> Outcome:
    agent, schema, key, method, values, timeout = order
    try:
        if not method:
            await console.set(agent, schema, values, key=key, timeout=timeout, via=VIA)
            return Outcome("done")
        result = await console.call(
            agent, schema, method, values, key=key, timeout=timeout, via=VIA
        )
        return Outcome("done", result)
    except InvalidValueError as error:
        return Outcome("not-run", None, "bad-argument", str(error))
    except RequestError as error:
        kind = {FailedError: "failed", OutcomeUnknownError: "unknown"}.get(type(error), "not-run")
        return Outcome(kind, None, error.code, error.message)


@dataclass
class Action:
    #: What may be shown: it lacks the values of the ``hidden`` names.
    order: Order
    hidden: tuple[str, ...]
    waiting: Order | None = field(repr=False)
    began: float = 0.0
    outcome: Outcome | None = None
    ended: trio.Event = field(default_factory=trio.Event)
    expires: float = field(default_factory=lambda: time.monotonic() + _CONFIRM_SECONDS)

    def end(self, outcome: Outcome) -> None:
        self.waiting, self.outcome = None, outcome
        self.ended.set()

    def withdraw(self, code: str, message: str) -> None:
        if self.waiting:
            self.end(Outcome("not-run", None, code, message))


class Actions:
    def __init__(self, console: Console, nursery: trio.Nursery) -> None:
        self._console, self._nursery = console, nursery
        self._kept: dict[str, Action] = {}

    def propose(self, order: Order, hidden: tuple[str, ...]) -> str:
        if len(self._kept) >= _MOST_KEPT:
            idle = (name for name, each in self._kept.items() if each.waiting or each.outcome)
            if (oldest := next(idle, None)) is None:
                raise Problem(503, "busy", f"{_MOST_KEPT} actions are running already")
            del self._kept[oldest]
        shown = {name: value for name, value in order.values.items() if name not in hidden}
        name = secrets.token_urlsafe(16)
        self._kept[name] = Action(order._replace(values=shown), hidden, order)
        return name

    def find(self, name: str) -> Action:
        if (action := self._kept.get(name)) is None:
            raise Problem(
                404,
                "no-such-action",
                "this action is no longer remembered, and this request has run nothing; the "
                "staysail.audit events show whether it ran earlier",
            )
        if time.monotonic() > action.expires:
            action.withdraw("expired", f"it was not confirmed in {_CONFIRM_SECONDS / 60:g} minutes")
        return action

    def confirm(self, action: Action) -> None:
        async def run(order: Order) -> None:
            action.end(await carry_out(self._console, order))

        if order := action.waiting:
            action.waiting, action.began = None, time.time()
            self._nursery.start_soon(run, order)
