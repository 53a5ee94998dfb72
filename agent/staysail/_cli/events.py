"""``staysail events``: follow events. This path prints tens of thousands a second, without rich."""

import contextlib
import fnmatch
import functools
import time

import click

from .._errors import UnreachableError
from .._threads import spawn
from ..console import BlockingConsole, BlockingStream, EventRecord, Gap, State
from ..console._cursors import check_name
from . import options, output, wording
from .connection import connected
from .exits import Exit
from .stopping import POLL, Stop, stoppable


@functools.lru_cache(64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _time(time_ns: int) -> str:
    return f"{_second(time_ns // 10**9)}.{time_ns // 1000 % 10**6:06d}Z"


def _print_json(item: EventRecord | Gap) -> bool:
    if isinstance(item, Gap):
        gap = {"count": item.count, "first": item.first, "reason": item.reason}
        return output.json_line({"agent": item.agent, "stream": item.stream, "gap": gap})
    agent, stream, seq, time_ns, schema, severity, values, relay = item
    record = {
        "agent": agent,
        "stream": stream,
        "seq": seq,
        "time": _time(time_ns),
        "schema": schema,
        "severity": severity,
        "values": values,
    }
    if relay:
        record["relay"] = relay
    return output.json_line(record)


def _print_text(item: EventRecord | Gap) -> bool:
    if isinstance(item, Gap):
        size = "an unknown number" if item.count is None else f"{item.count:,}"
        return output.line(f"GAP {item.agent}: {size} missing from #{item.first}; {item.reason}")
    agent = f"{item.agent} (via {item.relay})" if item.relay else item.agent
    head = f"{_time(item.time_ns)[:-4]}Z {agent} {item.severity} {item.schema}"
    return output.line(f"{head} {wording.assignments(item.values)}".rstrip())


class _UnprintedError(Exception):
    """Leaves the stream's block without counting the last event as read."""


class _Tally:
    events = gaps = 0


def _pump(
    stream: BlockingStream[EventRecord | Gap],
    stop: Stop,
    tally: _Tally,
    count: int | None,
    as_json: bool,
) -> None:
    # Asking for the next item marks the last as read, so each is written before we ask.
    emit = _print_json if as_json else _print_text
    while not stop.requested and tally.events != count:
        try:
            item = stream.receive(POLL)
        except TimeoutError:
            if output.stdout.abandoned():
                return
            continue
        if not emit(item):
            raise _UnprintedError
        if isinstance(item, Gap):
            tally.gaps += 1
        else:
            tally.events += 1


def _name_the_absent(
    console: BlockingConsole, agent: str, labels: dict[str, str], schema: str
) -> None:
    """Silence from a lost agent or a misspelt name must not pass for an absence of events."""
    with contextlib.suppress(UnreachableError):
        found = console.agents(agent, labels=labels)
        if not console.status.connected:
            return
        for info in found:
            if info.state in (State.LOST, State.INCOMPATIBLE):
                seen = wording.ago(info.last_seen)
                output.notice(f"{info.name} is {info.state}, last seen {seen}; it cannot be asked")
        known = {name for info in found for name in info.schemas}
        if not found:
            output.notice("no matching agent is there yet")
        elif not fnmatch.filter(known, schema) and (near := wording.nearest(schema, known)):
            output.notice(f"no agent has declared {schema} yet; did you mean {near}?")


@click.command()
@options.agent
@options.labels
@click.option(
    "--schema",
    metavar="GLOB",
    default="*",
    shell_complete=options.complete_schema,
    help="Only events whose schema matches.",
)
@click.option("--from-start", is_flag=True, help="Begin with all that the agents still hold.")
@click.option("--subscription", metavar="NAME", help="Resume where this name left off.")
@click.option("--count", metavar="N", type=click.IntRange(1), help="Stop after N events.")
@click.option("--timeout", type=options.Seconds(), help="Stop after this long in all.")
@click.option(
    "--patience",
    type=options.Seconds(low=0),
    default=60,
    show_default=True,
    help="How long to wait for an absent agent's missing events before declaring a gap.",
)
@options.broker
@options.as_json
def events(
    agent: str,
    labels: dict[str, str],
    schema: str,
    from_start: bool,
    subscription: str | None,
    count: int | None,
    timeout: float | None,
    patience: float,
    broker: str | None,
    as_json: bool,
) -> Exit:
    """Follow events, each agent's once and in order, until Ctrl-C or SIGTERM.

    Exits 1 if there was a gap, and 3 if --count was not reached or the broker is out of reach at
    the end.
    """
    if subscription is not None:
        check_name(subscription)
    tally = _Tally()
    with stoppable(timeout) as stop:
        try:
            with connected(broker) as console:
                with (
                    contextlib.suppress(_UnprintedError),
                    console.events(
                        agent=agent,
                        labels=labels,
                        schema=schema,
                        from_start=from_start,
                        subscription=subscription,
                        patience=patience,
                    ) as stream,
                ):
                    stop.defer()
                    if not (link := console.status).connected:
                        raise UnreachableError("no-broker", f"lost the broker. {link.last_error}")
                    output.notice(f"ready, following events on {link.broker}")
                    spawn("roll-call", lambda: _name_the_absent(console, agent, labels, schema))
                    _pump(stream, stop, tally, count, as_json)
                link = console.status
        except KeyboardInterrupt:
            if not stop.timed_out:
                raise
            cause = f"the broker was not ready in {timeout:g} s; check it, or allow more time"
            raise UnreachableError("no-broker", cause) from None
    if tally.gaps:
        output.notice(f"events are missing, in {wording.counted(tally.gaps, 'gap')}")
    if stop.requested and tally.events != count:
        if not link.connected:
            output.notice(f"the broker is out of reach, so there may be more. {link.last_error}")
        if count:
            some = f"only {tally.events:,} of {count:,} events" if tally.events else "no event"
            output.notice(f"{some} arrived")
        if count or not link.connected:
            return Exit.UNREACHED
    return Exit.FAILED if tally.gaps else Exit.DONE
