"""Turns the bytes of a job_queue.log into whole transactions. It does no I/O.

    101 key [type [target]]   a new ad           105             a transaction begins
    102 key                   an ad is gone      106 [#comment]  it ends
    103 key name expression   set an attribute   107 n CreationTimestamp seconds
    104 key name              unset one

A record outside a transaction counts by itself. Where a file is odd, this does what the schedd
does on start: a second 105 continues the open transaction, a stray 106 means nothing, and a bad
line in a transaction that never ends is only a torn tail. Secrets are dropped here, so nothing
above this module ever holds one.
"""

import re
from collections.abc import Iterator

from ..secrets import is_secret, scrub

MAX_LINE_BYTES = 16 * 1024 * 1024
NEW, DESTROY, CHANGE = 101, 102, 103

_KEY = re.compile(rb"(\d{1,10})\.(-?\d{1,10})")
_NAME = re.compile(rb"[^\x00-\x20\x7f]+")
_NO_ID = 2**31
_CACHED, _CACHED_BYTES = 20_000, 1024

#: A name in lower case, then the name as it was written and its expression, or None to unset it.
Setting = tuple[str, tuple[str, str] | None]


#: Neighbouring records about one ad: the action, its cluster, its proc (-1 for a cluster's ad),
#: and what they set. A plain tuple, which is several times quicker to make than a named one.
Edit = tuple[int, int, int, list[Setting]]


class DamageError(Exception):
    """The file is no job queue, or not from this line on. The message quotes none of it."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


class Parser:
    """Feed it one file from its start, in pieces of any size."""

    def __init__(self) -> None:
        #: Where the last whole transaction ends. What follows does not count yet.
        self.offset = 0
        #: How much it has been fed, in bytes and in whole lines.
        self.fed = self.lines = 0
        #: From record 107: which compaction wrote this file, and when the queue was created.
        self.sequence: int | None = None
        self.created: int | None = None
        #: Whether any record has been understood.
        self.recognised = False
        #: Set it to have each record that is outside a transaction by itself, not in runs.
        self.singly = False
        self._rest = b""
        self._open: list[Edit] | None = None
        self._suspect: DamageError | None = None
        # Most lines repeat an earlier one but for the key. Sharing them saves time and memory.
        self._settings: dict[bytes, Setting] = {}
        self._names: dict[bytes, tuple[str, str] | None] = {}

    @property
    def torn(self) -> bool:
        """Whether the input ends inside a line or a transaction."""
        return self.offset < self.fed

    def feed(self, data: bytes) -> Iterator[list[Edit]]:
        """The transactions that this piece completes. Exhaust it. Raises DamageError."""
        position = self.fed - len(self._rest)
        self.fed += len(data)
        *lines, self._rest = (self._rest + data).split(b"\n")
        known, number = self._settings, self.lines
        edits = [] if self._open is None else self._open
        # While lines begin with this, they set attributes of the ad that the last one was about.
        prefix, skip = b"\n", 1
        settings: list[Setting] = []
        for line in lines:
            number += 1
            start, position = position, position + len(line) + 1
            try:
                if line[:skip] == prefix:
                    if setting := known.get(text := line[skip:]) or self._setting(text):
                        settings.append(setting)
                    continue
                if number == 1:
                    line = line.removeprefix(b"\xef\xbb\xbf")
                words = line.split(None, 2)
                code = words[0] if words else b""
                if code in (b"103", b"101", b"104", b"102"):
                    edits.append(edit := self._edit(code, words))
                    prefix = b"\n" if code == b"102" else b"103 %b " % words[1]
                    skip, settings = len(prefix), edit[3]
                    if self.singly and self._open is None:
                        self.offset = position
                        yield edits
                        edits, prefix = [], b"\n"
                elif code == b"105":
                    if self._open is None:
                        self.offset = start
                        if edits:
                            yield edits
                        edits = self._open = []
                    prefix = b"\n"
                elif code == b"106":
                    if self._suspect:
                        raise self._suspect
                    self.offset, self._open = position, None
                    if edits:
                        yield edits
                    edits, prefix = [], b"\n"
                elif code == b"107":
                    self._header(line.split())
                elif words:
                    raise ValueError("it does not begin with a record type, 101 to 107")
                if words:
                    self.recognised = True
            except ValueError as error:
                damage = DamageError(number, str(error))
                if self._open is None:
                    self.offset = start
                    if edits:
                        yield edits
                    raise damage from None
                self._suspect = self._suspect or damage
        self.lines = number
        if self._open is None:
            self.offset = position
            if edits:
                yield edits
        if len(self._rest) > MAX_LINE_BYTES:
            raise DamageError(number + 1, f"it is longer than {MAX_LINE_BYTES >> 20} MiB")

    def _header(self, words: list[bytes]) -> None:
        if len(words) != 4 or not all(w.isdigit() and len(w) < 20 for w in words[1::2]):
            raise ValueError("record 107 needs a sequence number and a time")
        self.sequence, self.created = int(words[1]), int(words[3])

    def _edit(self, code: bytes, words: list[bytes]) -> Edit:
        key = _KEY.fullmatch(words[1]) if len(words) > 1 else None
        cluster, proc = (int(key[1]), int(key[2])) if key else (_NO_ID, 0)
        if cluster >= _NO_ID or proc >= _NO_ID:
            raise ValueError(f"record {code.decode()} needs a job's id, such as 12.0")
        if code == b"101":
            return NEW, cluster, proc, []
        if code == b"102":
            return DESTROY, cluster, proc, []
        rest = words[2] if len(words) > 2 else b""
        if code == b"103":
            setting = self._settings.get(rest) or self._setting(rest)
        else:
            setting = (name[0], None) if (name := self._name(rest.strip())) else None
        return CHANGE, cluster, proc, [setting] if setting else []

    def _name(self, word: bytes) -> tuple[str, str] | None:
        if word not in self._names:
            if not _NAME.fullmatch(word):
                raise ValueError("the attribute's name is missing or malformed")
            if len(self._names) >= _CACHED:
                self._names.clear()
            name = word.decode(errors="surrogateescape")
            self._names[word] = None if is_secret(name.strip("'")) else (name.lower(), name)
        return self._names[word]

    def _setting(self, text: bytes) -> Setting | None:
        words = text.split(None, 1)
        if len(words) < 2:
            raise ValueError("record 103 needs a name and a value")
        if 0 in text:
            raise ValueError("it holds a NUL byte")
        if (name := self._names.get(words[0]) or self._name(words[0])) is None:
            return None
        setting = name[0], (name[1], scrub(words[1].rstrip().decode("utf-8", "surrogateescape")))
        if len(text) <= _CACHED_BYTES:
            if len(self._settings) >= _CACHED:
                self._settings.clear()
            self._settings[text] = setting
        return setting
