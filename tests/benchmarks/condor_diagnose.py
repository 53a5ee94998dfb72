"""Diagnosing a schedd's log of 1 GB.

The log is a busy schedd's, where about one line in eight matters to a rule, and it ends in a storm.
The command's memory is compared with what it needs for a tenth of that log.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Figure
from benchmarks._memory import peak_megabytes
from support.condor_logs import cycle, shadow, shadows, written

SIZE = 10**9
_ADDRESS = "<10.0.0.7:9618?addrs=10.0.0.7-9618&alias=n1.example.org&noUDP&sock=startd_2211_c0de>"
_CHATTER = [
    f"Activity on stashed negotiator socket: {_ADDRESS}",
    "Rebuilt prioritized runnable job list in 0.004s.",
    "Finished sending rrls to negotiator",
    "Starting add_shadow_birthdate(7.0)",
    "QmgmtPeer::setEffectiveOwner(0x55764c9898b0,1) result is user=kim@example.org owner=kim",
    "TransferQueueManager upload 1m I/O load: 0 bytes/s  0.000 disk load  0.000 net load",
    f"Completed RELEASE_CLAIM to startd slot1@n1.example.org {_ADDRESS} for kim",
] * 2


def _write(path: Path, size: int) -> None:
    entries = cycle(0, 20)
    for number in range(20):
        entries += shadow(number, 0, 0, 100) + [(0, text) for text in _CHATTER]
    second = "".join(f"@@(pid:200) {text}\n" for _, text in entries)
    with path.open("w") as file:
        for at in range(seconds := size // len(second.replace("@@", " " * 18)) + 1):
            file.write(second.replace("@@", written([(at, "")])[:-1]))
        file.write(written(shadows(6, 4, at=seconds + 9)))


def _measure(path: Path, size: int) -> tuple[float, float, float]:
    """Seconds, seconds on a processor, and peak megabytes."""
    _write(path, size)
    command = [sys.executable, "-m", "staysail", "condor", "diagnose", "--json", str(path)]
    began = time.perf_counter()
    output = path.with_name("findings")
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        peak = peak_megabytes(process.pid)
        with contextlib.suppress(ProcessLookupError):
            while True:
                time.sleep(0.01)
                peak = peak_megabytes(process.pid)
        usage = os.wait4(process.pid, 0)[2]
    found = [json.loads(line)["finding"] for line in output.read_text().splitlines()]
    if found != ["shadow-storm"]:
        raise RuntimeError(f"expected the storm at the end of the log, and got {found}")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        *_, small = _measure(Path(folder, "SchedLog"), SIZE // 10)
        elapsed, used, peak = _measure(Path(folder, "SchedLog"), SIZE)
    yield Figure("elapsed", elapsed, "s")
    yield Figure("on a processor", used, "s")
    yield Figure("peak memory", peak, "MB", at_most=150)
    yield Figure("more memory than for 100 MB", peak - small, "MB", at_most=10)
