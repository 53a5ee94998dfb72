"""A file, however it is packed and encoded, as blocks of whole UTF-8 lines of bounded size."""

import bz2
import codecs
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from gzip import GzipFile

from .messages import MAX_MESSAGE

BLOCK_BYTES = 1 << 18
#: What reading may raise. All that came before it has been yielded by then.
ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


def _unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    head = file.peek(6)
    if head.startswith(b"\x1f\x8b"):
        return GzipFile(fileobj=file)
    if head.startswith(b"BZh") and head[4:6] == b"1A":
        return bz2.BZ2File(file)
    return lzma.LZMAFile(file) if head.startswith(b"\xfd7zXZ") else file


def _pieces(stream: io.BufferedIOBase) -> Iterator[bytes]:
    # read() would throw away what it had unpacked when it meets the end of a truncated archive.
    held = bytearray()
    try:
        while piece := stream.read1(BLOCK_BYTES - len(held)):
            held += piece
            if len(held) >= BLOCK_BYTES:
                yield bytes(held)
                held.clear()
    except ERRORS:
        yield bytes(held)
        raise
    yield bytes(held)


def _recoder(head: bytes) -> Callable[[bytes], bytes]:
    even, odd = head[:200:2].count(0), head[1:200:2].count(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        name = "utf-16"
    elif max(even, odd) > 10 + 4 * min(even, odd):
        name = "utf-16-le" if odd > even else "utf-16-be"
    else:
        return lambda piece: piece
    decoder = codecs.getincrementaldecoder(name)("replace")
    return lambda piece: decoder.decode(piece).encode()


def blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """Each ends with a newline. Only the start of a line longer than a block is kept."""
    rest, recode, newline, cut = b"", None, b"\n", False
    for piece in _pieces(_unpacked(file)):
        if recode is None:
            piece = (recode := _recoder(piece))(piece)
            newline = b"\r" if b"\r" in piece and b"\n" not in piece else b"\n"
        else:
            piece = recode(piece)
        if b"\0" in piece:  # the hole that a crash or a copy-and-truncate leaves
            piece = piece.replace(b"\0", b"")
        if newline != b"\n":
            piece = piece.replace(newline, b"\n")
        if cut:
            if (first := piece.find(b"\n")) < 0:
                continue
            piece = piece[first:]
        if end := piece.rfind(b"\n") + 1:
            yield rest + piece[:end]
            rest = b""
        rest += piece[end:]
        if cut := len(rest) > 4 * MAX_MESSAGE:
            rest = rest[: 4 * MAX_MESSAGE]
    if rest:
        yield rest + b"\n"
