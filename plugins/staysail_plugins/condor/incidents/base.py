"""What every rule has."""

from .findings import Board
from .processes import Processes
from .thresholds import Thresholds


class Rule:
    """A method ``on_KIND(line, parts)`` is called for each message of that kind."""

    def __init__(self, limits: Thresholds, board: Board, processes: Processes) -> None:
        self.limits, self.board, self.processes = limits, board, processes

    def tick(self, now: float) -> None:
        """Time has passed."""

    def finish(self, now: float) -> None:
        """No more lines will come."""
