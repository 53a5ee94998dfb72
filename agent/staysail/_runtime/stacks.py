"""Threads' stacks as text.

There are no source lines: reading them could hang on a dead mount, and they may hold secrets.
"""

import sys
import threading
import traceback

MAX_FRAMES = 100


def thread_name(ident: int) -> str:
    names = (thread.name for thread in threading.enumerate() if thread.ident == ident)
    return next(names, f"thread {ident}")


def stack_of(ident: int) -> list[str]:
    """The innermost call comes last."""
    frame = sys._current_frames().get(ident)
    if frame is None:
        return ["the thread has ended"]
    lines = [
        f"{each.f_code.co_filename}:{line} in {each.f_code.co_qualname}"
        for each, line in traceback.walk_stack(frame)
    ]
    if len(lines) > MAX_FRAMES:
        lines[MAX_FRAMES - 11 : -10] = [f"{len(lines) - MAX_FRAMES + 1} more calls"]
    return lines[::-1]
