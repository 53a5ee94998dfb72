"""Copies the streams that other agents' dead processes left into a slot, which then adopts them.

The other folder is only read, and its slots are never locked, so a daemon that restarts finds
everything as it left it. It then sends the same events again, and consoles drop the repeats.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from urllib.parse import unquote

from .._errors import ProtocolError
from .._protocol.messages import Holding, from_map
from .formats import NewerFormatError
from .orphans import RingFile, opened_ring, owners_rings
from .recovery import close_stream
from .slots import base_name, is_running, slot_name, slot_numbers
from .stream import StreamFolder, streams_in
from .survey import agent_folders


class Copier:
    """``home`` is the slot's folder. Every call may block, on a disk that is not ours."""

    def __init__(self, home: str, max_age: float) -> None:
        self._home, self._max_age = home, max_age
        self._own_name = unquote(os.path.basename(os.path.dirname(home)))
        self._done: set[str] = set()
        self._seen: set[str] = set()
        self._seen_before: set[str] = set()
        self._hurried = False

    def copy(self, state_dirs: list[str], *, hurried: bool) -> tuple[int, dict[str, str]]:
        """Returns how many streams were copied, and what is wrong with each folder that failed.

        Unless ``hurried``, a stream is left until the next call, in case its daemon is restarting.
        """
        self._seen_before, self._seen, self._hurried = self._seen, set(), hurried
        copied, troubles = 0, dict[str, str]()
        for state_dir in state_dirs:
            with _noting(troubles, state_dir):
                for folder in agent_folders(state_dir):
                    with _noting(troubles, folder):
                        for kept in self._copy_name(folder):
                            copied += kept
        return copied, troubles

    def _copy_name(self, folder: str) -> Iterator[bool]:
        name = unquote(os.path.basename(folder))
        if name == self._own_name:
            return
        # Listed before the slots are probed, so that none can be of a run that began since.
        slots = {n: streams_in(os.path.join(folder, str(n))) for n in slot_numbers(folder)}
        dead = [number for number in slots if not is_running(folder, number)]
        if slots and not dead:
            return
        rings = owners_rings(folder)
        for number in dead:
            for stream in filter(self._is_due, slots[number]):
                yield self._copy_stream(folder, number, stream)
        housed = {stream for streams in slots.values() for stream in streams}
        for stream in filter(
            self._is_due, rings.keys() - housed if len(dead) == len(slots) else ()
        ):
            with opened_ring(rings[stream]) as ring:
                yield bool(ring and self._copy_stray(folder, ring))

    def _is_due(self, stream: str) -> bool:
        if stream in self._done or os.path.isdir(os.path.join(self._home, stream)):
            return False
        self._seen.add(stream)
        return self._hurried or stream in self._seen_before

    def _copy_stream(self, folder: str, number: int, stream: str) -> bool:
        path, name = os.path.join(folder, str(number), stream), unquote(os.path.basename(folder))
        # The ring first: whoever empties it writes the folder before deleting it.
        with opened_ring(known := owners_rings(folder).get(stream)) as ring:
            if known and not ring:
                return False  # it is being moved
            source = StreamFolder.load(path, slot_name(name, number))
            with self._staged(close_stream(source, ring).folder, name) as copy:
                # A next start or a sibling that has taken over meanwhile delivers it.
                return os.path.isdir(path) and not is_running(folder, number) and self._keep(copy)

    def _copy_stray(self, folder: str, ring: RingFile) -> bool:
        """A ring with no folder: it was opened during exit, or its process died at its start."""
        try:
            about = from_map(Holding, ring.label())
            ours = os.path.samefile(str(ring.label()["folder"]), folder)
        except (ProtocolError, KeyError, OSError):
            ours = False
        if not (ours and ring.is_abandoned()):
            return False
        source = close_stream(StreamFolder(folder, about._replace(stream=ring.stream)), ring).folder
        with self._staged(source, unquote(os.path.basename(folder))) as copy:
            return self._keep(copy)

    @contextlib.contextmanager
    def _staged(self, source: StreamFolder, name: str) -> Iterator[StreamFolder]:
        # Whoever can write to one name's folder must not be able to speak under another.
        if base_name(source.about.agent) != name:
            source.about = source.about._replace(agent=name)
        place = os.path.join(self._home, "incoming")
        shutil.rmtree(place, ignore_errors=True)
        try:
            yield source.copy_to(place, newer_than=time.time() - self._max_age)
        finally:
            shutil.rmtree(place, ignore_errors=True)

    def _keep(self, copy: StreamFolder) -> bool:
        about = copy.about
        expired = max(about.started, about.touched) / 1e9 < time.time() - self._max_age
        if not expired:
            os.rename(copy.path, os.path.join(self._home, about.stream))
        self._done.add(about.stream)
        return not expired


@contextlib.contextmanager
def _noting(troubles: dict[str, str], folder: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # no daemon has made it yet, or one has just moved it
    except OSError as error:
        troubles[folder] = f"{error.filename or folder}: {error.strerror or error}"
    except NewerFormatError as error:
        troubles[folder] = f"it holds a journal from a newer release: {error}"
