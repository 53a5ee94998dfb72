"""Reads a TOML file as editors really save it."""

import codecs
import re
import tomllib
from typing import Any

from .._errors import ConfigError

MAX_BYTES = 1024 * 1024
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_HINTS = {
    "Invalid value": 'text needs quotes, as in "30s", and true and false are in lower case',
    "Expected newline": 'a value with a unit or a space needs quotes, as in "30s"',
    "Unescaped": "put text with backslashes in single quotes",
    "Cannot overwrite": "this key is given twice",
    "Cannot declare": "this table is given twice; a list of tables is written [[name]]",
}


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:4]:  # UTF-16 with no mark
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    text = re.sub(r"\r+\n|\r", "\n", data.decode(encoding, "replace")).rstrip("\x1a\0")
    return re.sub(r"(?m)^\ufeff+", "", text)  # joined files have several marks


def read_toml(path: str) -> dict[str, Any]:
    """Raises ConfigError, whose text quotes nothing from the file: a line may hold a password."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError("is over 1 MiB, so it cannot be a configuration")
    text = _decode(data)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise ConfigError("is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(_explain(str(error), text.split("\n"))) from None
    # A comment in a legacy code page does no harm. A value in one would be misread.
    if damaged := [key for key, value in table.items() if "\ufffd" in repr(value)]:
        raise ConfigError(f"{damaged[0]}: the text is not UTF-8; save the file as UTF-8")
    return table


def _explain(message: str, lines: list[str]) -> str:
    cause, _, place = message.rpartition(" (at ")
    found = re.match(r"line (\d+)", place)
    number = int(found[1]) if found else len(lines)
    hint = next((hint for start, hint in _HINTS.items() if cause.startswith(start)), "")
    if re.search("[\u2018\u2019\u201c\u201d\xa0\u200b]", lines[number - 1]):
        hint = "the line has curly quotes or an invisible character; type it again"
    return f"line {number}: {cause or 'Invalid value'}" + (f"; {hint}" if hint else "")
