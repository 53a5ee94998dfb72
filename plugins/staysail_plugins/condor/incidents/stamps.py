"""Splits a line into what people put before it, its timestamp and its message."""

import re
from typing import NamedTuple

from .messages import MAX_MESSAGE

MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = f"(?i:{'|'.join(MONTHS)})[a-z]{{0,6}}"
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_ZONE = r"Z\b|[+-]\d\d:?\d\d\b|(?:UTC|GMT|[A-Z]{1,2}[SD]T|[CEW]ET|MSK)\b"
_CLOCK = (
    r"(?P<H>\d\d?):(?P<M>\d\d):(?P<S>\d\d)(?P<f>[.,]\d{1,9})?(?: ?(?P<p>[AP]M)\b)?"
    rf"(?: ?(?P<z>{_ZONE}))?"
)
_FORMS = (
    rf"(?P<m>\d\d?)/(?P<d>\d\d?)(?:/(?P<Y>\d{{4}}|\d\d))?[ _T-]+{_CLOCK}",
    r"\(?(?P<s>[12]\d{9})(?P<f>\.\d{1,9})?\)?(?=[ :])",
    rf"(?P<Y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)[ _T-]+{_CLOCK}",
    rf"(?P<m>\d\d)-(?P<d>\d\d)-(?P<Y>\d{{4}}|\d\d)[ _T]+{_CLOCK}",
    rf"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<Y>\d{{4}}|\d\d)? +{_CLOCK}",
    rf"(?:{_WEEKDAY},? +)?(?P<b>{_MONTH}) +(?P<d>\d\d?),? +(?P<Y>\d{{4}}) +{_CLOCK}",
    rf"(?:{_WEEKDAY},? +)?(?P<b>{_MONTH}) +(?P<d>\d\d?) +{_CLOCK}(?: (?P<Y>\d{{4}})\b)?",
    rf"(?:{_WEEKDAY},? +)?(?P<d>\d\d?)[ /-](?P<b>{_MONTH})"
    rf"(?:[ /-](?P<Y>\d{{4}}|\d\d))?[ :]{_CLOCK}",
    r"(?P<Y>\d{4})(?P<m>\d\d)(?P<d>\d\d)[ _T-]?(?P<H>\d\d):?(?P<M>\d\d):?(?P<S>\d\d)"
    r"(?P<f>\.\d{1,9})?(?P<z>Z)?(?= )",
    _CLOCK,
)
_DIRECTIVES = {
    **{letter: rf" ?(?P<{letter}>\d\d?)" for letter in "mdHMS"},
    "e": r" ?(?P<d>\d\d?)",
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<Y>\d\d)",
    "j": r"(?P<j>\d{3})",
    **dict.fromkeys("Ikl", r" ?(?P<H>\d\d?)"),
    **dict.fromkeys("bBh", rf"(?P<b>{_MONTH})"),
    **dict.fromkeys("aA", r"\w{2,12}"),
    **dict.fromkeys("uwUVWCgG", r"\d{1,4}"),
    **dict.fromkeys("pP", r"(?P<p>(?i:[AP]M))"),
    "s": r"(?P<s>[12]\d{9})",
    "z": r"(?P<z>[+-]\d{4})",
    "Z": r"[\w+-]{1,6}",
    "t": " ",
    "%": "%",
}
_SHORTHANDS = {
    **dict.fromkeys(("%D", "%x"), "%m/%d/%y"),
    **dict.fromkeys(("%T", "%X"), "%H:%M:%S"),
    "%F": "%Y-%m-%d",
    "%R": "%H:%M",
    "%r": "%I:%M:%S %p",
    "%c": "%a %b %e %H:%M:%S %Y",
}
# Syslog's host and program, (pid:12), (D_ALWAYS:2) and the like, and a shadow's "(12.0) (345):".
_TAGS = (
    r"\]?(?::(?= ))? *(?:(?:[\w.-]{1,255} )?(?:ht)?condor\w{0,30}\[\d{1,10}\]: )?"
    r"(?:\((?:[a-z]{2,3}:[^ ()]{1,40}|D_[^ ()]{1,80}|[\d?]+\.[\d?-]+|\d+)\):? *)*"
)
# What grep puts first: "12:", "file:", "file:12:" or, around a match, "file-12-".
_GREP = r"(?:\d{1,12}[:-]|(?P<file>[^ :]{1,200}?|[^:]{1,200}?Log[^ :]{0,40}?)[:-](?:\d{1,12}[:-])?)"
_QUOTES = ">| "
_UNTIMED = re.compile(rf"{_GREP}?(?=Stack dump |Caught signal )")


class Line(NamedTuple):
    stamp: re.Match[str] | None
    header: str  #: with grep's prefix, without quote marks
    text: str
    file: str  #: that grep named


def _translate(form: str) -> str:
    """A strftime format as a pattern. Raises ValueError."""

    def directive(found: re.Match[str]) -> str:
        if found[1] is None:
            return " *" if found[0].isspace() else re.escape(found[0])
        if found[1] not in _DIRECTIVES:
            raise ValueError(f"%{found[1]} is not a directive that can be read")
        return _DIRECTIVES[found[1]] + r"(?P<f>\.\d{1,9})?" * (found[1] in "Ss")

    form = re.sub("%.", lambda found: _SHORTHANDS.get(found[0], found[0]), form.strip('" '))
    pattern = re.sub(r"%[-_0^]?(.?)|\s+|.", directive, form)
    try:
        parts = re.compile(pattern).groupindex
    except re.error:
        raise ValueError("it gives a part of the time twice") from None
    if not ("s" in parts or ("H" in parts and "M" in parts)):
        raise ValueError("it needs the hour and the minute, as in '%d/%m/%y %H:%M:%S'")
    return pattern


class Splitter:
    """*time_format* is a DEBUG_TIME_FORMAT, to try before the usual forms. Raises ValueError."""

    def __init__(self, time_format: str | None = None) -> None:
        forms = [_translate(time_format), *_FORMS] if time_format else _FORMS
        self._bare = [re.compile(rf"\[?{form}{_TAGS}", re.ASCII) for form in forms]
        # Whatever has a colon in it would pass for a prefix to a time alone, or to an epoch's.
        self._prefixed = [
            re.compile(rf"{_GREP} ?\[?{form}{_TAGS}", re.ASCII) for form in forms if form != _CLOCK
        ]
        self.own = (self._bare[0], self._prefixed[0]) if time_format else ()

    def split(self, line: str) -> Line:
        line = line[:MAX_MESSAGE].strip()
        if not (line.isascii() and line.isprintable()):
            line = " ".join(re.sub(r"\x1b\[[\d;]*[mK]|[\ufeff\u200b]", "", line).split())
        line = line.lstrip(_QUOTES)
        for pattern in self._bare:
            if stamp := pattern.match(line):
                return Line(stamp, stamp[0], line[stamp.end() :], "")
        if re.search(r"\d:?\d\d:?\d\d", line) or self.own:
            for pattern in self._prefixed:
                if stamp := pattern.match(line):
                    return Line(stamp, stamp[0], line[stamp.end() :], stamp["file"] or "")
        if prefix := _UNTIMED.match(line):
            return Line(None, "", line[prefix.end() :], prefix["file"] or "")
        return Line(None, "", line, "")
