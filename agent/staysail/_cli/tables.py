"""Tables that never drop a character.

In a pipe a row is one line, however long. On a terminal the widest columns wrap. If that is not
enough, the table goes on below with its other columns, or each row becomes a block of its own.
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
#: A word up to this long is not broken, so that a name can be copied.
_WHOLE_WORD = 40


class Cell(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    title: str
    unit: str = ""
    numeric: bool = False
    #: It tells the rows apart, so each part of a split table repeats it.
    identifies: bool = False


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


class _Span(NamedTuple):
    """The widths that a column would like, and would accept."""

    ideal: int
    least: int


def _span(cells: Iterable[Cell]) -> _Span:
    texts = {cell.text for cell in cells}
    word = max(cell_len(word) for text in texts for word in text.split(" "))
    ideal = max(map(cell_len, texts))
    return _Span(ideal, min(ideal, max(_NARROWEST, min(word, _WHOLE_WORD))))


def _squeeze(spans: Sequence[_Span], room: int) -> list[int] | None:
    room -= len(_GAP) * (len(spans) - 1)
    for cap in range(max(room, 0), -1, -1):
        widths = [min(span.ideal, max(span.least, cap)) for span in spans]
        if sum(widths) <= room:
            return widths
    return None


def _split(columns: Sequence[Column], spans: Sequence[_Span], room: int) -> list[list[int]]:
    """The columns of each part of a table that is too wide. Empty if that does not help."""
    repeated = [index for index, column in enumerate(columns) if column.identifies]
    parts = [repeated]
    for index in (index for index in range(len(columns)) if index not in repeated):
        if _squeeze([spans[each] for each in (*parts[-1], index)], room):
            parts[-1] = [*parts[-1], index]
        elif repeated and _squeeze([spans[each] for each in (*repeated, index)], room):
            parts.append([*repeated, index])
        else:
            return []
    return parts if len(parts) > 1 else []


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
    spans = [_span(cells) for cells in zip(*head, *body, strict=True)]
    ideal = [span.ideal for span in spans]
    if room and any(column.unit for column in columns) and _squeeze(spans, room) != ideal:
        head = [
            [_cell(Cell(column.title.upper(), "bold")) for column in columns],
            [_cell(Cell(column.unit and f"({column.unit})", "dim")) for column in columns],
        ]
        spans = [_span(cells) for cells in zip(*head, *body, strict=True)]

    def table(chosen: Sequence[int], widths: list[int]) -> Iterator[Line]:
        right = [columns[index].numeric for index in chosen]
        for number, row in enumerate((*head, *body)):
            cells = [row[index] for index in chosen]
            if number >= len(head) or any(cell.text for cell in cells):
                yield from _lines(cells, widths, right)

    widths = _squeeze(spans, room) if room else ideal
    if widths or not head or not room:
        yield from table(range(len(columns)), widths or [span.least for span in spans])
        return
    blocks: Iterable[Iterator[Line]]
    if len(body) > 1 and (parts := _split(columns, spans, room)):
        blocks = (table(part, _squeeze([spans[i] for i in part], room) or []) for part in parts)
    else:
        blocks = (lay_out([Column("")] * 2, zip(titles, row, strict=True), room) for row in body)
    for number, block in enumerate(blocks):
        if number:
            yield []
        yield from block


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
