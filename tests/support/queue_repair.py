"""Repairs a queue's file with no pool, and interrupts that at each write."""

import contextlib
import itertools
import os
import shutil

import pytest
import trio

from staysail_plugins.condor.recovery import plans
from staysail_plugins.condor.recovery.queue_file import QueueFile

WRITES = ("open", "write", "fchown", "fchmod", "fsync", "rename", "unlink")


class Unguarded:
    """No master and no standby. ``proofs`` are what happens at each proof."""

    held = contextlib.nullcontext

    def __init__(self, *proofs):
        self._proofs = iter(proofs)

    def prove(self):
        next(self._proofs, lambda: None)()


def read(path):
    trio.run((queue := QueueFile(str(path))).read)
    return queue


def interrupted(path, step, how):
    """Hold cluster 1 with ``how`` in place of one call that writes. False if there is none left."""
    calls = itertools.count()

    def wrap(name, real):
        def call(*arguments, **options):
            if next(calls) == step:
                if name == "write":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                how()
            return real(*arguments, **options)

        return call

    queue = read(path)
    plan = plans.hold(trio.run(plans.select, queue.mirror, ["1"], None), "why", 99)
    with pytest.MonkeyPatch.context() as patch:
        for name in WRITES:
            patch.setattr(os, name, wrap(name, getattr(os, name)))
        queue.apply(plan, Unguarded())
    return next(calls) > step


def crashes(path):
    """Copies of the queue's folder as a kill at each write would leave it."""
    original, left = path.read_bytes(), []

    def snapshot():
        left.append(shutil.copytree(path.parent, f"{path.parent}-{len(left)}"))

    while interrupted(path, len(left), snapshot):
        for each in path.parent.glob(f"{path.name}.repair-*"):
            each.unlink()
        path.write_bytes(original)
    return [path.parent / folder / path.name for folder in left]
