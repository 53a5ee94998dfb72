"""Benchmarks: ``make bench``, or ``make bench ONLY=name``.

Each module here whose name has no leading underscore is one benchmark. The first line of its
docstring is its title, and its ``run()`` yields a ``Figure`` for each thing that it measured.
"""

from typing import NamedTuple


class Figure(NamedTuple):
    """A measurement. One with neither bound is only reported."""

    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )
