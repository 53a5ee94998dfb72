"""Reading numbered events back, and checking that each is accounted for."""

from staysail.console import Gap
from support.waiting import PATIENCE

TICKS = "acme.tick"


def emit_ticks(start, stop):
    """Code for a Daemon. Its result is how many events were accepted."""
    return f"result = sum(agent.emit(Tick(n=n)) for n in range({start}, {stop}))"


def read_ticks(events, last):
    """The ticks up to and including number ``last``, and the gaps among them."""
    ticks, gaps = [], []
    while not ticks or ticks[-1] != last:
        item = events.receive(PATIENCE)
        if isinstance(item, Gap):
            gaps.append(item)
        elif item.schema == TICKS:
            ticks.append(item.values["n"])
    return ticks, gaps


def history(console, last):
    with console.events(from_start=True) as events:
        return read_ticks(events, last)


def missing(gaps):
    return sum(gap.count for gap in gaps)
