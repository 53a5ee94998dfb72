"""What a daemon's journal says that it emitted, and clearing away its rings."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import psutil

from .._journal import ring
from .._journal.formats import NewerFormatError
from .._journal.orphans import RingFile, ring_paths
from .._journal.slots import name_folder
from .._journal.stream import load_label
from .._journal.survey import survey

_SLOT_LOCK = re.compile(r"(.*)/\d+\.alive")


class Journals:
    """The round's state folder, and any other that the daemon was seen to use instead."""

    def __init__(self, state: Path, name: str, since_ns: int) -> None:
        self._state, self._since = str(state), since_ns
        self._home = name_folder(self._state, name)
        self.elsewhere: set[str] = set()

    def _is_ours(self, folder: str) -> bool:
        return folder.startswith(f"{self._state}/")

    def discover(self, processes: Iterable[psutil.Process]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                for file in process.open_files():
                    if (match := _SLOT_LOCK.fullmatch(file.path)) and not self._is_ours(match[1]):
                        if os.path.exists(file.path.removesuffix("alive") + "lock"):
                            self.elsewhere.add(match[1])

    def streams(self) -> dict[str, int]:
        """The last number of each stream that began in this round."""
        # A run that was killed in its first milliseconds has a ring and nothing else.
        found = dict.fromkeys(ring_paths(self._home), 0)
        for folder in (self._state, *self.elsewhere):
            with contextlib.suppress(OSError, NewerFormatError):
                for slot in survey(folder):
                    for each in slot.streams:
                        about = load_label("about", f"{slot.path}/{each.stream}/about") or {}
                        if about.get("started", self._since) >= self._since:
                            found[each.stream] = each.last
        return found

    def clear_rings(self) -> None:
        """Call once the daemon is dead. Events that belong to another folder are moved there."""
        for path in Path(ring.SHARED_MEMORY).glob(f"{ring.ring_prefix()}*"):
            with (
                contextlib.suppress(OSError, NewerFormatError),
                contextlib.closing(RingFile(str(path))) as file,
            ):
                folder = str(file.label().get("folder", ""))
                if path.name.startswith(ring.ring_prefix(self._home)) or self._is_ours(folder):
                    file.unlink()
                elif os.path.realpath(folder) in self.elsewhere and folder and file.lock():
                    file.move_to(folder)
