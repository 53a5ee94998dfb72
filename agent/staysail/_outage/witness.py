"""A subscriber that sits on the broker, past the proxy, and keeps count of what arrives."""

import contextlib
import time
from collections.abc import Iterator, Mapping

from .._errors import RequestError
from ..console import BlockingConsole, BlockingStream, EventRecord, Gap, State, connect
from .verdicts import Failure

_DRAIN_SECONDS = 0.05


class Tally:
    """The numbers that arrived and the gaps that were declared, over several subscriptions."""

    def __init__(self) -> None:
        self.runs: dict[str, list[list[int]]] = {}  # first and last of each unbroken run
        self.gaps: list[Gap] = []

    def add(self, item: EventRecord | Gap) -> None:
        runs = self.runs.setdefault(item.stream, [])
        if isinstance(item, Gap):
            self.gaps.append(item)
        elif runs and runs[-1][1] + 1 == item.seq:
            runs[-1][1] = item.seq
        else:
            runs.append([item.seq, item.seq])

    def holes(self, stream: str, last: int, *, undeclared: bool = False) -> Iterator[range]:
        """The numbers up to ``last`` that have not arrived."""
        runs = self.runs.get(stream, []) + [
            [gap.first, gap.first + gap.count - 1]
            for gap in self.gaps
            if undeclared and gap.stream == stream and gap.count
        ]
        wanted = 1
        for first, end in sorted([*runs, [last + 1, last + 1]]):
            if hole := range(wanted, min(first, last + 1)):
                yield hole
            wanted = max(wanted, end + 1)

    def highest(self, stream: str) -> int:
        declared = (g.first + g.count - 1 for g in self.gaps if g.stream == stream and g.count)
        return max([0, *declared, *(end for _, end in self.runs.get(stream, []))])

    def is_settled(self, lasts: Mapping[str, int]) -> bool:
        """Whether every number has arrived, or is known never to."""
        return not any(any(self.holes(s, last, undeclared=True)) for s, last in lasts.items())

    def judge(self, stream: str, last: int, *, killed: bool) -> Failure | None:
        """``last`` is the journal's. After a kill, nobody can promise that no more followed."""
        gaps = [gap for gap in self.gaps if gap.stream == stream]
        if holes := list(self.holes(stream, last)):
            spans = ", ".join(f"{h[0]}-{h[-1]}" if len(h) > 1 else f"{h[0]}" for h in holes[:5])
            why = f"a gap says: {gaps[0].reason}" if gaps else "no gap was declared"
            return Failure(
                "missing-event",
                f"{sum(map(len, holes)):,} of the {last:,} events of stream {stream} never "
                f"arrived: {spans}{', ...' * (len(holes) > 5)}; {why}",
            )
        for gap in gaps:
            if gap.count is None and not killed:
                return Failure(
                    "missing-event", f"stream {stream} ends in a gap of unknown size: {gap.reason}"
                )
        return None


class Witness:
    """It is closed while the broker is down, so that its own backoff costs no time."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._held = contextlib.ExitStack()
        self._link: tuple[BlockingConsole, BlockingStream[EventRecord | Gap]] | None = None
        self.tally = Tally()
        #: Why it is not subscribed, if it has tried.
        self.error = ""

    @property
    def is_open(self) -> bool:
        return self._link is not None

    def open(self) -> None:
        try:
            with contextlib.ExitStack() as held:
                console = held.enter_context(connect(self._url, connect_timeout=5))
                self._link = console, held.enter_context(console.events(from_start=True))
                self._held, self.error = held.pop_all(), ""
        except RequestError as error:
            self.error = str(error)

    def close(self) -> None:
        self.drain()
        self._link = None
        self._held.close()

    def drain(self) -> None:
        give_up = time.monotonic() + _DRAIN_SECONDS
        with contextlib.suppress(TimeoutError):
            while self._link and time.monotonic() < give_up:
                self.tally.add(self._link[1].receive(0))

    def runs(self, state: State) -> set[str]:
        """The streams of the agents that are in this state."""
        with contextlib.suppress(RequestError):
            if self._link:
                return {info.stream for info in self._link[0].agents() if info.state is state}
        return set()

    def is_answered(self) -> bool:
        """A round trip, because a heartbeat may have been sent before the fault."""
        with contextlib.suppress(RequestError):
            return bool(self._link and self._link[0].get("staysail.agent", timeout=1).items)
        return False
