"""Finds out where hung processes are, by every means at hand."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from .trees import describe, is_alive, send

_MAX_PROCESSES = 8
_TOOL_SECONDS, _ABORT_SECONDS = 15.0, 2.0
_TOOLS = {
    "py-spy": ["dump", "--pid"],
    "gdb": ["-batch", "-nx", "-ex", "thread apply all backtrace 40", "-p"],
}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        return f"({error.strerror})"


def _from_kernel(process: psutil.Process) -> Iterator[str]:
    for task in sorted(Path(f"/proc/{process.pid}/task").glob("*")):
        yield f"thread {task.name} ({_read(task / 'comm')})"
        for name in ("wchan", "syscall", "stack"):
            yield f"  {name}: " + _read(task / name).replace("\n", "\n         ")


def _from_tool(name: str, process: psutil.Process) -> str:
    if not (tool := shutil.which(name)):
        return "(it is not on PATH)"
    try:
        return subprocess.run(
            [tool, *_TOOLS[name], str(process.pid)],
            env={**os.environ, "DEBUGINFOD_URLS": ""},  # or gdb would download symbols
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TOOL_SECONDS,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"({error})"


def _from_abort(process: psutil.Process, log: Path) -> str:
    """Python's faulthandler and Go's runtime print every thread's stack as they die of this."""
    with contextlib.suppress(psutil.Error, OSError):
        process.rlimit(resource.RLIMIT_CORE, (0, 0))
    with log.open("rb") as output:
        output.seek(0, os.SEEK_END)
        send([process], signal.SIGABRT)
        give_up = time.monotonic() + _ABORT_SECONDS
        while is_alive(process) and time.monotonic() < give_up:
            time.sleep(0.01)
        return output.read(2**20).decode(errors="replace") or "(it printed nothing)"


def save_stacks(
    processes: Sequence[psutil.Process], log: Path, path: Path, check: Callable[[], None]
) -> None:
    """This ends the processes. ``log`` is where their output goes."""
    named = [(describe(process), process) for process in processes[:_MAX_PROCESSES]]
    sources: dict[str, Callable[[psutil.Process], str]] = {
        "/proc": lambda process: "\n".join(_from_kernel(process)),
        "py-spy": lambda process: _from_tool("py-spy", process),
        "gdb": lambda process: _from_tool("gdb", process),
        "SIGABRT": lambda process: _from_abort(process, log),
    }
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        for source, fetch in sources.items():
            # Children first, as a parent's death may take them with it.
            for name, process in reversed(named):
                check()
                file.write(f"== {name}, from {source}\n{fetch(process).rstrip()}\n\n")
