"""Tables that never drop a character.

In a pipe a row is one line, however long. On a terminal the widest columns wrap, and where that
would make slivers of them each row becomes a block of its own.
"""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple, cast

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from . import output

_GAP = "  "
_NARROWEST = 24


class Cell(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    title: str
    unit: str = ""
    numeric: bool = False


Row = Sequence[Cell | str]
#: One line of a terminal. Its text is escaped, and is never read as markup.
Line = list[Cell]


def terminal() -> Console:
    return Console(file=cast(IO[str], output.stdout), highlight=False, markup=False, emoji=False)


def screen_width() -> int | None:
    """None unless stdout is a terminal."""
    return shutil.get_terminal_size().columns if output.stdout.isatty() else None


def fold(text: str, width: int | None) -> list[str]:
    if width is None or cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)] or [""]


def _squeeze(widths: list[int], room: int) -> list[int] | None:
    room -= len(_GAP) * (len(widths) - 1)
    for cap in range(max(room, _NARROWEST), _NARROWEST - 1, -1):
        if sum(min(width, cap) for width in widths) <= room:
            return [min(width, cap) for width in widths]
    return None


def _lines(row: Sequence[Cell], widths: list[int], right: Sequence[bool]) -> Iterator[Line]:
    folded = [fold(cell.text, width) for cell, width in zip(row, widths, strict=True)]
    for index in range(max(map(len, folded))):
        line = []
        for cell, parts, width, numeric in zip(row, folded, widths, right, strict=True):
            part = parts[index] if index < len(parts) else ""
            padding = " " * (width - cell_len(part))
            line.append(Cell((padding + part if numeric else part + padding) + _GAP, cell.style))
        yield line


def _title(column: Column) -> str:
    return column.title.upper() + (f" ({column.unit})" if column.unit else "")


def _cell(given: Cell | str) -> Cell:
    text, style = (given, "") if isinstance(given, str) else given
    return Cell(output.escape(text), style)


def lay_out(columns: Sequence[Column], rows: Iterable[Row], room: int | None) -> Iterator[Line]:
    """With no titles there is no heading. ``room`` is None for no limit."""
    body = [[_cell(each) for each in row] for row in rows]
    titles = [_cell(Cell(_title(column), "bold")) for column in columns]
    head = [titles] if any(column.title for column in columns) else []

    def measure() -> list[int] | None:
        widths = [max(cell_len(c.text) for c in cells) for cells in zip(*head, *body, strict=True)]
        if room is None or not head:
            return widths if room is None else _squeeze(widths, room) or widths
        return _squeeze(widths, room)

    widths = measure()
    if widths is None and any(column.unit for column in columns):
        head = [
            [_cell(Cell(column.title.upper(), "bold")) for column in columns],
            [_cell(Cell(column.unit and f"({column.unit})", "dim")) for column in columns],
        ]
        widths = measure()
    if widths is not None:
        right = [column.numeric for column in columns]
        for row in (*head, *body):
            yield from _lines(row, widths, right)
        return
    for index, row in enumerate(body):
        if index:
            yield []
        yield from lay_out([Column("")] * 2, zip(titles, row, strict=True), room)


def as_text(line: Line) -> Text:
    text = Text.assemble(*line)
    text.rstrip()
    return text


def show(columns: Sequence[Column], rows: Iterable[Row], indent: int = 0) -> None:
    room = screen_width()
    console = None if room is None else terminal()
    for line in lay_out(columns, rows, room and room - indent):
        line.insert(0, Cell(" " * indent))
        if console and any(cell.style for cell in line):
            console.print(as_text(line), soft_wrap=True)
        elif not output.line("".join(cell.text for cell in line).rstrip()):
            return


def paragraph(text: str, style: str = "", indent: int = 0) -> None:
    show([Column("")], [[Cell(text, style)]], indent)
