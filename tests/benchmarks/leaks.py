"""Memory, descriptors and threads over 2,000 reconnects, with failed logins and failed TLS.

One process holds an agent and a console, with the back-off cut to 1 ms. The C allocator's heap
fragments for a while before it levels off, so a first 2,000 are reported and a second 2,000 judged.
RSS leaves out shared pages, and so the ring.
"""

from collections.abc import Iterator

from benchmarks import Figure
from support.churn import CAUSES, Churn

RECONNECTS = 2000


def run() -> Iterator[Figure]:
    with Churn() as churn:
        churn.reconnect(100)
        fresh = churn.usage()
        churn.reconnect(RECONNECTS)
        before, warm_up = churn.usage(), churn.counts()
        churn.reconnect(RECONNECTS)
        after, counts = churn.usage(), churn.counts()
    for name in ("reconnects", *CAUSES):
        yield Figure(name, counts[name] - warm_up[name], "times", at_least=RECONNECTS)
    yield Figure("RSS added by the first 2,000", (before["rss"] - fresh["rss"]) / 10**6, "MB")
    yield Figure("RSS added", (after["rss"] - before["rss"]) / 10**6, "MB", at_most=1)
    for name, limit in (("descriptors", 0), ("threads", 0), ("objects", 200)):
        yield Figure(f"{name} added", after[name] - before[name], at_most=limit)
