"""Sends an order to its agents, and accounts for every one of them however that ends."""

import functools
import queue
from collections import deque
from collections.abc import Iterator

from .._errors import OutcomeUnknownError, RefusedError, RequestError
from .._threads import spawn
from ..console import BlockingConsole
from .outcomes import Outcome
from .planning import Plan
from .stopping import POLL, Stop


def _send(console: BlockingConsole, plan: Plan, agent: str) -> Outcome:
    order, (key, values) = plan.order, plan.steps[agent]
    try:
        if order.method is None:
            console.set(agent, order.schema, values, key=key, timeout=order.timeout)
            return Outcome(agent)
        result = console.call(
            agent, order.schema, order.method, values, key=key, timeout=order.timeout
        )
    except RequestError as error:
        if isinstance(error, RefusedError) and error.code == "ambiguous-object":
            advice = f"{error.message}, with --key K=V"
            return Outcome(agent, error=RefusedError(error.code, advice))
        return Outcome(agent, error=error)
    except Exception as error:  # a bug of ours, which must not pass for "not run"
        return Outcome(agent, error=OutcomeUnknownError("internal", type(error).__name__))
    return Outcome(agent, result)


def roll_out(
    console: BlockingConsole, plan: Plan, stop: Stop, parallel: int, max_failures: int | None
) -> Iterator[Outcome]:
    """One outcome for each step, as it becomes known."""
    waiting, flying, failures = deque(plan.steps), set[str](), 0
    landed: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def fly(agent: str) -> None:
        landed.put(_send(console, plan, agent))

    def may_go_on() -> bool:
        tolerable = max_failures is None or failures < max(1, max_failures)
        return bool(waiting) and tolerable and not stop.requested

    while flying or may_go_on():
        # What has landed is counted first, as it may be the failure that stops the rest.
        while len(flying) < parallel and landed.empty() and may_go_on():
            flying.add(agent := waiting.popleft())
            spawn("order", functools.partial(fly, agent))
        try:
            outcome = landed.get(block=not stop.requested, timeout=POLL)
        except queue.Empty:
            if stop.requested:
                break
            continue
        flying.remove(outcome.agent)
        failures += outcome.error is not None
        yield outcome

    for agent in sorted(flying):
        message = (
            "interrupted, so the outcome is unknown; it may have run or be running, so look at "
            "its staysail.audit events before you repeat it"
        )
        yield Outcome(agent, error=OutcomeUnknownError("interrupted", message))
    if stop.requested:
        skipped = RefusedError("interrupted", "interrupted before its turn")
    else:
        skipped = RefusedError("skipped", f"skipped, as --max-failures {max_failures} was reached")
    yield from (Outcome(agent, error=skipped) for agent in waiting)
