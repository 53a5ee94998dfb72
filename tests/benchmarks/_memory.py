"""A process's peak memory.

``ru_maxrss`` will not do: it outlives exec, so a child starts with the size of the runner.
"""

import re
from pathlib import Path


def peak_megabytes(pid: int) -> float:
    """Raises ProcessLookupError if the process has ended, and is not yet reaped."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    if not found:
        raise ProcessLookupError(pid)
    return int(found[1]) * 1024 / 10**6
