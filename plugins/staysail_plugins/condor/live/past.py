"""What is still news in the lines that were logged before the sidecar started. No I/O."""

import dataclasses
import time
from collections.abc import Iterable
from typing import NamedTuple

from ..incidents import Change, Finding, Observation, Rules
from ..incidents.messages import classify

#: A finding that has not cleared is raised if it began this recently. An older one waits for a
#: new line to bear it out.
RECENT = 300.0
#: The end of the master's last run is told if it was this recent, and the new run this young.
_LAST_RUN, _YOUNG = 86_400.0, 60.0
_AT_THE_END = "early-stop", "crash-at-exit", "hang-at-exit"
_LAST_MOMENTS = 5.0

Open = dict[tuple[str, str], Finding]


class News(NamedTuple):
    current: Open
    #: What went wrong as the master last stopped, taking a sidecar of its own with it.
    last_run: list[Finding]


def apply(changes: Iterable[Change], held: Open) -> None:
    for change in changes:
        if isinstance(change, Finding):
            held[change.code, change.subject] = change
        else:
            held.pop((change.code, change.subject), None)


def replay(rules: Rules, lines: list[Observation], now: float) -> News:
    """The rules learn from it too, such as when the master started."""
    held: Open = {}
    ended: dict[tuple[str, str], tuple[Finding, float]] = {}
    spoke = stopped = started = 0.0

    def take(changes: list[Change]) -> None:
        for change in changes:
            name = change.code, change.subject
            if not isinstance(change, Finding) and not change.withdrawn and name in held:
                ended[name] = held[name], change.time
            apply([change], held)

    for line in lines:
        take(rules.feed(line))
        if line.daemon == "master" and (message := classify(" ".join(line.text.split()))):
            if message.kind == "banner":
                stopped, started = spoke, line.time
            spoke = line.time
    take(rules.tick(now))
    ended |= {name: (found, now) for name, found in held.items()}
    last_run = [
        _dated(found)
        for found, end in ended.values()
        if found.code in _AT_THE_END
        and now - started <= _YOUNG
        and now - _LAST_RUN <= found.time <= started
        and end >= stopped - _LAST_MOMENTS
    ]
    return News({name: each for name, each in held.items() if now - each.time <= RECENT}, last_run)


def _dated(found: Finding) -> Finding:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(found.time))
    return dataclasses.replace(found, summary=f"in the last run, at {when}, {found.summary}")
