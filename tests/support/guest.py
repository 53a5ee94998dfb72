"""What the programs in tests/guest share. It is imported by them, not by the tests."""

import contextlib
import json
import os
import sys
import time

import staysail
from staysail._hosting import process
from staysail._runtime import service
from support.acme import Queue, Tick
from support.waiting import PATIENCE, eventually

__all__ = [
    "PATIENCE",
    "Queue",
    "Tick",
    "descriptors",
    "eventually",
    "in_child",
    "never_hurry",
    "os",
    "reap",
    "staysail",
    "sys",
    "tell",
    "time",
]


def tell(**facts):
    """Report to the test. It holds no descriptor between calls, so a daemon can use it."""
    with open(os.environ["GUEST_FACTS"], "a") as file:
        file.write(json.dumps(facts) + "\n")


def never_hurry():
    """For tests of a goodbye, which on a loaded machine would give way to the exit deadline."""
    process.CLOSE_SECONDS = PATIENCE
    service.EVENTS_END = service.LINK_END = service.DISK_END = PATIENCE


def descriptors():
    found = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found[int(number)] = os.readlink(f"/proc/self/fd/{number}")
    return found


def in_child(function, *args):
    """The child leaves by way of the interpreter's whole teardown."""
    if not (pid := os.fork()):
        function(*args)
        sys.exit()
    return pid


def reap(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
