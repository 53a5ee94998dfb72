"""A task that counts the whole pool's free slots."""

from .bindings import htcondor2
from .channel import Channel

#: A partitionable slot stays unclaimed when all of it has been given out.
_FREE = '(State == "Unclaimed" || State == "Backfill") && Cpus >= 1 && Memory > 0'


def free(_: Channel) -> int:
    return len(htcondor2.Collector().query(htcondor2.AdType.Startd, _FREE, ["State"]))
