"""The C++ plugin that the schedd and the collector load, and the reader of what it tells.

``await follow(lock_folder, deliver)`` calls ``deliver(change)`` until it is cancelled. A change
says where to look, never what is there: job_queue.log and the collector remain the truth.
"""

from .compiler import build
from .records import AdUpdated, Change, Lifecycle, Overflowed, QueueChanged, Refused
from .rings import follow

__all__ = [
    "AdUpdated",
    "Change",
    "Lifecycle",
    "Overflowed",
    "QueueChanged",
    "Refused",
    "build",
    "follow",
]
