"""Waiting for conditions. The limits are far above any real wait, and only end a failing test."""

import time

PATIENCE = 40.0


def eventually(condition, timeout=PATIENCE):
    """Returns the first truthy result."""
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, f"still {result!r} after {timeout} s"
        time.sleep(0.02)
    return result


def until(stream, wanted):
    """Everything that a console's stream gives, up to and including the first wanted item."""
    items = [stream.receive(PATIENCE)]
    while not wanted(items[-1]):
        items.append(stream.receive(PATIENCE))
    return items


def take(stream, count):
    return [stream.receive(PATIENCE) for _ in range(count)]
