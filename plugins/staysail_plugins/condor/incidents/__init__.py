"""Names the incidents that HTCondor's logs show. Needs no pool, broker or bindings.

``Rules`` decides, and does no I/O. ``timeline.Timeline`` feeds it from files after the fact, and
``live.reading.Reader`` from the logs as they grow.
"""

from .advice import CODES
from .findings import Change, Cleared, Finding, Observation
from .rules import Rules
from .thresholds import Thresholds

__all__ = ["CODES", "Change", "Cleared", "Finding", "Observation", "Rules", "Thresholds"]
