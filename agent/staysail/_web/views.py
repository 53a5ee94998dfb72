"""Overviews that packages contribute. They return data, and a fault stays on their own page."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any, Literal

import msgspec
import trio

from .._errors import StaysailError
from .._schema.values import plain
from ..console import Record
from .model import ObjectPage, Observatory

GROUP = "staysail.views"
_MOST_OBJECTS = 100_000
_SECONDS = 10.0


class ViewError(StaysailError):
    """A view did not load, raised, was late or returned something else than sections."""


class Section(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    counts: dict[str, int] | None = None
    columns: list[str] = []
    rows: list[list[Any]] = []
    tones: dict[str, Literal["good", "warning", "error"]] = {}


def _explain(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:2000]
    except Exception:
        return type(error).__name__


class View:
    def __init__(self, name: str, load: Callable[[], Any]) -> None:
        self.name = self.title = name
        self.schemas: tuple[str, ...] = ()
        self.fault = ""
        # Held until the thread ends, so a view that hangs costs one thread in all.
        self._turn = trio.CapacityLimiter(1)
        try:
            source = load()
            self.title = msgspec.convert(source.TITLE, str)
            self.schemas = msgspec.convert(source.SCHEMAS, tuple[str, ...])
            self._build = source.build
        except (Exception, SystemExit) as error:
            self.fault = f"the view {name} did not load: {_explain(error)}"
            logging.getLogger("staysail").warning("%s", self.fault)

    async def sections(self, seen: Observatory) -> tuple[list[Section], list[ObjectPage]]:
        """And what they were made from. Raises ViewError."""
        if self.fault:
            raise ViewError(self.fault)
        present = {each.name for each in seen.classes()}
        pages = {
            name: await seen.objects(name, limit=_MOST_OBJECTS)
            for name in self.schemas
            if name in present
        }
        objects = {name: pages[name].rows if name in pages else [] for name in self.schemas}
        with trio.move_on_after(_SECONDS):
            made = await trio.to_thread.run_sync(
                self._make, objects, abandon_on_cancel=True, limiter=self._turn
            )
            return made, list(pages.values())
        raise ViewError(f"the view {self.name} gave no answer in {_SECONDS:g} s")

    def _make(self, objects: Mapping[str, Sequence[Record]]) -> list[Section]:
        try:
            sections = msgspec.convert(self._build(objects), list[Section])
            for section in sections:
                if any(len(row) != len(section.columns) for row in section.rows):
                    raise ValueError(f"a row of {section.title} needs one cell for each column")
                section.rows = [
                    [cell if isinstance(cell, Record) else plain(cell) for cell in row]
                    for row in section.rows
                ]
            return sections
        except (Exception, SystemExit) as error:
            raise ViewError(f"the view {self.name} failed: {_explain(error)}") from error


def installed() -> dict[str, View]:
    return {each.name: View(each.name, each.load) for each in entry_points(group=GROUP)}
