"""When to try the broker again."""

from random import Random

CAP = 10.0
#: A connection must last this long to count as a success. A broker that accepts and then closes
#: would otherwise be hammered.
STABLE = 10.0


class Backoff:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._failures = 0

    def delay(self, *, lasted: float = 0.0) -> float:
        """The wait after a failure. ``lasted`` is how long the connection had been up."""
        self._failures = 1 if lasted >= STABLE else min(self._failures + 1, 20)
        # Draw after capping, or a long outage leaves the whole fleet on one beat.
        return self._rng.uniform(0, min(CAP, 0.125 * 2**self._failures))
