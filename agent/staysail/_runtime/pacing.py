"""When the agent's thread wakes. Each wake-up takes the GIL, and so time, from the host."""

import functools
import math
import os
from collections.abc import Callable

import trio

from .._bell import Bell
from .._schema.statistics import Changes
from .._threads import post
from .recorder import Recorder

#: The first and the longest nap in a run of events, and the quiet spell that ends the run.
_FIRST_NAP, _LONGEST_NAP, _QUIET = 0.01, 0.25, 0.04
#: This much of the ring is a burst, which cuts a nap short.
_BURST = 1 / 32
#: After this many seconds with nothing to do, ticks come this far apart at most.
_STILL, _LONGEST_DOZE = 3.0, 5.0


async def sleep_in_step(now: float, period: float) -> None:
    """Until the next multiple of ``period``, so that timers on one clock share their wake-ups."""
    # The margin is for a clock that stops a rounding error short of a multiple.
    await trio.sleep((math.floor(now / period + 0.01) + 1) * period - now)


async def keep_ticking(
    tick: Callable[[], bool],
    changes: Changes,
    clock: Callable[[], float],
    *,
    interval: float,
    heartbeat: float,
) -> None:
    """Call ``tick``, which says whether it had work, every ``interval``.

    Timers are most of what idling costs. So once all is still, ticks come only with the heartbeat,
    and the first change brings them back. That one costs its thread 25 µs.
    """
    doze, busy_at = min(heartbeat, _LONGEST_DOZE), clock()
    token, pid = trio.lowlevel.current_trio_token(), os.getpid()

    def wake(dozing: trio.CancelScope) -> None:
        if os.getpid() == pid:  # a forked child may have inherited the token's lock, held
            post(token, dozing.cancel)

    while True:
        if doze > interval and clock() - busy_at >= _STILL and not changes.dirty:
            with trio.CancelScope() as dozing:
                held = changes.dirty
                changes.call_at_next(functools.partial(wake, dozing))
                try:
                    while not (held or tick()):
                        await sleep_in_step(clock(), doze)
                finally:
                    changes.stir()
            busy_at = clock()
        await sleep_in_step(clock(), interval)
        if tick():
            busy_at = clock()


async def keep_collecting(
    recorder: Recorder, collect: Callable[[bool], bool], woken: Bell, sync_interval: float
) -> None:
    """Call ``collect``, which says whether it found events, soon after any are emitted.

    Waking this thread costs an emitter 25 µs, so that is done only after a quiet spell or for a
    burst. A batch of any size takes about 2 ms from a busy host, so naps grow while a run lasts.
    ``collect`` is told whether they have grown.
    """
    ring, nap, quiet = recorder.ring, 0.0, _QUIET
    # The journal leaves this much of its interval for the time until it hears of an event.
    longest = max(_FIRST_NAP, min(_LONGEST_NAP, sync_interval / 4))
    while True:
        if ring.trouble:  # it is plain memory, so a crash would lose a whole nap's events
            longest = _FIRST_NAP
        recorder.asleep, recorder.wake_at = False, 0
        head = ring.head
        quiet = 0.0 if collect(nap > _QUIET) else quiet + nap
        if quiet < _QUIET:
            nap = _FIRST_NAP if recorder.prompt else min(max(2 * nap, _FIRST_NAP), longest)
            recorder.wake_at, recorder.asleep = head + int(ring.capacity * _BURST), True
            with trio.move_on_after(nap):
                await woken.wait()
        else:
            nap, recorder.asleep = 0.0, True
            if not collect(False):
                await woken.wait()
            quiet = 0.0
