"""Where samples are stored, and how they get coarser with age.

A row holds one object's samples for one slot of time. Rows are in order of time, so that writing
and expiring touch few pages; a chart looks up each slot that it needs. A slot that has closed is
merged into the next tier, and stays in its own until it expires there.
"""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgpack

from ..._protocol.packing import pack
from .database import get_fact, insert, set_fact, used_bytes
from .samples import Sample, merge


class Tier(NamedTuple):
    width: int
    keep: float


TIERS = (Tier(60, 6 * 3600), Tier(300, 3 * 86400), Tier(3600, float("inf")))
#: Every level is stored again at least this often, so that expiry cannot take the only copy.
RESTATE = 86400
TABLES = """CREATE TABLE samples (
    tier INTEGER, slot INTEGER, series BLOB, data BLOB, PRIMARY KEY (tier, slot, series)
) WITHOUT ROWID;"""
_APPEND = "ON CONFLICT DO UPDATE SET data = CAST(data || excluded.data AS BLOB)"
_SETTLED = 120  # after a slot's end, by when its samples have been written
_SERIES_AT_ONCE = 300

Row = tuple[int, int, bytes, bytes]


def row_of(series: bytes, sample: Sample) -> Row:
    return 0, int(sample.end // TIERS[0].width * TIERS[0].width), series, pack(sample)


def append(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    insert(db, "INSERT INTO samples", rows, _APPEND)


def _decode(data: bytes) -> list[Sample]:
    unpacker = msgpack.Unpacker()
    unpacker.feed(data)
    return sorted((Sample(*fields) for fields in unpacker), key=lambda sample: sample.end)


def _oldest(db: sqlite3.Connection, tier: int, start: float = 0) -> int | None:
    query = "SELECT min(slot) FROM samples WHERE tier = ? AND slot >= ?"
    slot: int | None = db.execute(query, [tier, start]).fetchone()[0]
    return slot


def _merged_to(db: sqlite3.Connection, tier: int) -> int:
    """This tier has all that the one below had before this time."""
    return int(get_fact(db, f"merged_{tier}"))


def fetch(db: sqlite3.Connection, series: bytes, start: float, end: float) -> list[Sample]:
    """In order, and as fine as is still held. Earlier ones are included, for their levels."""
    spans, upper = [], end + TIERS[-1].width
    for tier, above in enumerate(TIERS[1:]):
        held = int(get_fact(db, f"expired_{tier}"))
        lower = max(start // above.width, -(-held // above.width)) * above.width
        lower = min(lower, _merged_to(db, tier + 1), upper)
        spans.append((tier, lower, upper))
        upper = lower
    spans.append((len(TIERS) - 1, start - RESTATE - 2 * TIERS[-1].width, upper))
    # Hopping from slot to slot by the index, it visits only those that exist.
    query = """WITH RECURSIVE slots(slot) AS (
        SELECT min(slot) FROM samples WHERE tier = :tier AND slot >= :lower UNION ALL
        SELECT (SELECT min(slot) FROM samples WHERE tier = :tier AND slot > slots.slot)
        FROM slots WHERE slot < :upper
    ) SELECT group_concat(hex(data), '') FROM slots CROSS JOIN samples
    ON tier = :tier AND samples.slot = slots.slot AND series = :series WHERE slots.slot < :upper"""
    found = [
        db.execute(query, {"tier": tier, "lower": lower, "upper": upper, "series": series})
        for tier, lower, upper in spans
    ]
    return _decode(bytes.fromhex("".join(each.fetchone()[0] or "" for each in found)))


def downsample(db: sqlite3.Connection, now: float) -> bool:
    """Do a little of the merging that is due. False if there was none."""
    ready = now - _SETTLED
    for tier, (width, _) in enumerate(TIERS[1:], 1):
        done, due = _merged_to(db, tier), int(ready // width * width)
        oldest = _oldest(db, tier - 1, done)
        slot = due if oldest is None else oldest // width * width
        if slot < due:
            _merge_some(db, tier, slot)
            return True
        if done != due and (done < due or done > now):  # or the clock was set back
            set_fact(db, f"merged_{tier}", due)
        ready = due
    return False


def _merge_some(db: sqlite3.Connection, tier: int, slot: int) -> None:
    width = TIERS[tier].width
    parts = range(slot, slot + width, TIERS[tier - 1].width)
    after = get_fact(db, f"merging_{tier}", b"")
    edge = f"""SELECT series FROM samples WHERE tier = ? AND slot = ? AND series > ?
        ORDER BY series LIMIT 1 OFFSET {_SERIES_AT_ONCE}"""
    edges = [row[0] for part in parts for row in db.execute(edge, [tier - 1, part, after])]
    rows = db.execute(
        f"""SELECT series, group_concat(hex(data), '') FROM samples WHERE tier = ?
        AND slot IN {tuple(parts)} AND series > ? AND series <= ? GROUP BY series""",
        [tier - 1, after, min(edges, default=b"\xff" * 13)],
    ).fetchall()
    merged = [(tier, slot, one, pack(merge(_decode(bytes.fromhex(data))))) for one, data in rows]
    insert(db, "REPLACE INTO samples", merged)
    set_fact(db, f"merging_{tier}", min(edges, default=b""))
    if not edges:
        set_fact(db, f"merged_{tier}", slot + width)


def expire(db: sqlite3.Connection, now: float, age: float, most_bytes: int) -> bool:
    """Delete one slot if one is too old or the file too large. False if none had to go."""
    candidates = []
    for tier, (width, keep) in enumerate(TIERS):
        if (slot := _oldest(db, tier)) is not None:
            last = tier == len(TIERS) - 1
            # The last tier has the levels from which a chart of the full age begins.
            used = (now - slot - width) / (age + RESTATE if last else min(keep, age))
            candidates.append((last or slot < _merged_to(db, tier + 1), used, tier, slot))
    # Short of room, every tier gives up the same share of its span, and unmerged slots go last.
    for safe, used, tier, slot in sorted(candidates, reverse=True):
        if (safe and used > 1) or used_bytes(db) > most_bytes:
            db.execute("DELETE FROM samples WHERE tier = ? AND slot = ?", [tier, slot])
            set_fact(db, f"expired_{tier}", slot + TIERS[tier].width)
            return True
    return False
