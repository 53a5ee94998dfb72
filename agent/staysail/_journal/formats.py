"""The two stored forms: the label that begins every file, and the record that holds an event.

A label is one line, ``staysail KIND VERSION CRC JSON``. Its first four words keep their meaning in
every release, and the checksum covers the version, so a newer file is never mistaken for a damaged
one, nor a damaged one for a newer.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import Any, NamedTuple

from .._errors import StaysailError

VERSION = 1
MAX_LABEL_BYTES = 64 * 1024

#: The marker and the payload's size, a checksum, and the event's number.
RECORD = struct.Struct("<IIQ")
#: Begins each record. Msgpack never uses this byte as a type, so false starts are rare.
MARKER = 0xC1
_MAX_NUMBER = 2**56


class NewerFormatError(StaysailError):
    """A file was written by a later release."""


class Slice(NamedTuple):
    """Consecutive events from ``first``, each one packed."""

    first: int
    payloads: list[bytes]
    after_damage: bool = False


def _label_checksum(kind: bytes, version: bytes, body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(b" ".join((kind, version, body)))


def write_label(kind: str, content: dict[str, Any], version: int = VERSION) -> bytes:
    words = kind.encode(), b"%d" % version
    body = json.dumps(content).encode()
    return b" ".join((b"staysail", *words, _label_checksum(*words, body), body)) + b"\n"


def read_label(kind: str, data: bytes) -> dict[str, Any] | None:
    """Returns None for a damaged label. Raises NewerFormatError."""
    try:
        magic, found, version, checksum, body = data.partition(b"\n")[0].split(b" ", 4)
        if magic != b"staysail" or checksum != _label_checksum(found, version, body):
            return None
        if int(version) > VERSION:
            raise NewerFormatError(f"its {kind} is in format {int(version)}, and we read {VERSION}")
        content = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return content if found == kind.encode() and isinstance(content, dict) else None


def seed_of(stream: str) -> int:
    """Checksums start from this, so that a record is valid only in its own stream."""
    return zlib.crc32(stream.encode())


def record_at(data: bytes | mmap, at: int, seed: int) -> tuple[int, int] | None:
    """The number and the end of the record at ``at``, if a whole and sound one is there."""
    if at + RECORD.size >= len(data):
        return None
    word, checksum, number = RECORD.unpack_from(data, at)
    start = at + RECORD.size
    end = start + (word >> 8)
    if word & 0xFF != MARKER or not start < end <= len(data) or not 0 < number < _MAX_NUMBER:
        return None
    sound = zlib.crc32(data[start:end], seed + number + (number >> 32)) == checksum
    return (number, end) if sound else None


def scan(data: bytes | mmap, seed: int, at: int = 0) -> Iterator[tuple[int, int, int]]:
    """Every sound record's number, start and end. Whatever lies between them is passed over."""
    marker = bytes([MARKER])
    while at >= 0:
        if found := record_at(data, at, seed):
            yield found[0], at, found[1]
            at = found[1]
        else:
            at = data.find(marker, at + 1)
