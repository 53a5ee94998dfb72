"""Reads the file of ``agents --expect``: a name or a glob on each line."""

import codecs
import re
import sys
import unicodedata

from .._errors import ConfigError

# A # inside a word is part of it, as in worker#2.
_COMMENT = re.compile(r"(?:^|\s)#.*")
_PATTERN = re.compile(r"[\w@*?\[][\w@.:+=,/*?\[\]!-]*(?:#[\d*?\[\]!-]+)?")
# Marks that come with pasted or concatenated text, and the end-of-file mark of DOS.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data:  # UTF-16 with no mark
        encoding = "utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"
    # A comment in a legacy code page does no harm. A name in one is refused below.
    return data.decode(encoding, "replace")


def read_expected(path: str) -> list[str]:
    """``-`` is stdin. Raises ConfigError."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            text = _decode(file.read()).translate(_INVISIBLE)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    patterns = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        entry = unicodedata.normalize("NFC", _COMMENT.sub("", line).strip())
        if len(entry) > 2 and entry[0] == entry[-1] and entry[0] in "\"'":
            entry = entry[1:-1]
        if "\ufffd" in entry:
            raise ConfigError(f"{path}, line {number}: this is not UTF-8; save the file as UTF-8")
        if entry and not _PATTERN.fullmatch(entry):
            raise ConfigError(
                f"{path}, line {number}: {entry[:80]!r} is not an agent's name or a glob; "
                "write one on each line, and put a space before a comment's #"
            )
        patterns += [entry] if entry else []
    if not patterns:
        raise ConfigError(f"{path} names no agent; write one name or glob on each line")
    return list(dict.fromkeys(patterns))
