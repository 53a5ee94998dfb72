"""One agent's objects of one class, as last read. They stay packed, which makes them small."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._protocol.messages import Row
from ..._protocol.packing import pack
from ..history.codec import unpack_trusted
from .records import Finding

#: What a row costs beyond its bytes.
OVERHEAD = 150


def identity_of(key: Mapping[str, Any]) -> bytes:
    return pack(sorted(key.items()))


def unpack_row(data: bytes) -> Row:
    return Row(*unpack_trusted(data))


def pack_row(row: Row) -> bytes:
    return pack([row.version, row.key, row.values, dict(row.errors)])


@dataclass(kw_only=True, slots=True)
class Table:
    """``rows`` never changes, so threads may read it. Times are on the wall clock."""

    rows: dict[bytes, bytes]  # by identity
    confirmed: float  # when the rows were last known to hold
    cut: bool = False  # there were more
    stream: str = ""  # the run that gave them; empty if they come from the disk
    revision: int = 0
    polled: bool = False  # it has gauges, so no revision can confirm it
    restated: object = None  # what ``Sampler`` last stored every level for
    size: int = 0
    saved: float = 0.0
    findings: tuple[Finding, ...] = ()  # its rows, once ``open_findings`` has read them

    def __post_init__(self) -> None:
        self.size = sum(map(len, self.rows)) + sum(map(len, self.rows.values()))
        self.size += OVERHEAD * len(self.rows)
