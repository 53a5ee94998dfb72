"""What counts as a failure, and what a round's result holds."""

import re
import signal
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Code = Literal[
    "never-connected",
    "hang",
    "crash",
    "status",
    "traceback",
    "left-behind",
    "missing-event",
    "no-comeback",
]

_FAULTS = {
    *(signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
_TRACEBACK = re.compile(
    rb"Traceback \(most recent call last\)|Fatal Python error|Exception ignored "
    rb"|Exception in thread |^\s+at \S.*(\.java|\.kt|\.scala|\.[cm]?js|\.ts):\d+"
    rb"|^panic: |^fatal error: |^goroutine \d+ .*\[|thread '.*' .*panicked at"
    rb"|terminate called |Assertion .* failed|Stack dump for process|ERROR: \w+Sanitizer"
    rb"|^\s+from \S+\.rb:\d+|^Unhandled exception|Segmentation fault|\(core dumped\)"
)
_LINE_BYTES, _TAIL_BYTES, _TAIL_LINES = 65536, 8192, 20


class Failure(NamedTuple):
    code: Code
    message: str


@dataclass
class Result:
    """``status`` and ``exit_seconds`` are of the stop that the plan aimed.

    ``events`` is how many arrived from that run, or None if the daemon does not use Staysail.
    """

    round: int
    scenario: str
    steps: list[str]
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    status: int | None = None
    exit_seconds: float | None = None
    events: int | None = None
    seconds: float = 0.0
    output: list[str] = field(default_factory=list)
    artefacts: str | None = None
    replay: str | None = None


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def describe_status(status: int) -> str:
    if status < 0:
        return f"died of {signal_name(-status)}"
    if status - 128 in _FAULTS:
        return f"exited with status {status}, as a shell reports {signal_name(status - 128)}"
    return f"exited with status {status}"


def judge_status(status: int, stop: int, expected: Collection[int]) -> Failure | None:
    """Death by signal N counts as status 128+N, which is all that a shell wrapper can pass on."""
    expected = expected or (0, 128 + stop)
    if (128 - status if status < 0 else status) in expected:
        return None
    if (status < 0 and status != -stop) or status - 128 in _FAULTS - {stop}:
        return Failure("crash", f"it {describe_status(status)} after {signal_name(stop)}")
    wanted = " or ".join(map(str, expected))
    return Failure("status", f"it {describe_status(status)}, and {wanted} was expected")


def judge_early_end(status: int) -> Failure:
    code: Code = "crash" if status < 0 or status - 128 in _FAULTS else "status"
    return Failure(code, f"it {describe_status(status)} before it was told to stop")


def judge_output(log: Path) -> Failure | None:
    with log.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LINE_BYTES), b""), 1):
            if _TRACEBACK.search(line[:1000]):
                text = line[:200].decode(errors="replace").strip()
                return Failure("traceback", f"line {number} of {log.name} reads: {text}")
    return None


def tail(log: Path) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return file.read(_TAIL_BYTES).decode(errors="replace").splitlines()[-_TAIL_LINES:]
