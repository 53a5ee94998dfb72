"""What the demo prints: steps for people, within 80 columns, or one line of JSON for each."""

import os
import textwrap
import time
from collections.abc import Mapping, Sequence

import click

from .. import output
from .stage import CheckFailed

_WIDTH = 79
_INDENT = "   "
#: Seconds between steps on a terminal, so that the eye can follow.
_PAUSE = 0.7


class Narrator:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._styled = output.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._began = time.monotonic()
        self._step, self._steps, self._checks = "start", 0, 0

    def step(self, name: str, title: str) -> None:
        if self._steps and not self._as_json and output.stdout.isatty():
            time.sleep(_PAUSE)
        if self._steps:
            self._print("")
        self._step, self._steps = name, self._steps + 1
        self._print(f"{self._steps}. {title}", bold=True)

    def command(self, line: str) -> None:
        """What an operator would type to do the same."""
        self._print(f"{_INDENT}$ {line}", fg="cyan")

    def say(self, text: str) -> None:
        for line in textwrap.wrap(text, _WIDTH - len(_INDENT)):
            self._print(_INDENT + line)

    def table(self, rows: Sequence[Mapping[str, object]]) -> None:
        columns = []
        for key in rows[0] if rows else ():
            cells = [key.upper(), *(str(row[key]) for row in rows)]
            align = str.rjust if isinstance(rows[0][key], int) else str.ljust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
        for number, line in enumerate(zip(*columns, strict=True)):
            self._print(_INDENT + "  ".join(line).rstrip(), dim=number == 0)

    def check(self, held: bool, claim: str) -> None:
        if not held:
            raise CheckFailed(f"this did not hold: {claim}")
        self._checks += 1
        self._print(f"{_INDENT}ok: {claim}", fg="green")

    def record(self, **figures: object) -> None:
        """End a step whose checks have held."""
        if self._as_json:
            output.json_line({"step": self._step, "ok": True, **figures})

    def fail(self, reason: str) -> None:
        if self._as_json:
            error = {"code": "check-failed", "message": reason}
            output.json_line({"step": self._step, "ok": False, "error": error})
        for line in f"the demo failed: {reason}".splitlines():
            output.notice(line)

    def finish(self) -> None:
        self._step, seconds = "done", time.monotonic() - self._began
        self.record(checks=self._checks, seconds=round(seconds, 3))
        self._print("")
        self._print(f"All {self._checks} checks held, in {seconds:.1f} s.", bold=True)
        self._print("The processes and their folder are gone. Next: staysail --help")

    def _print(
        self, text: str, *, fg: str | None = None, bold: bool = False, dim: bool = False
    ) -> None:
        if not self._as_json:
            text = output.escape(text)
            if self._styled:
                text = click.style(text, fg=fg, bold=bold or None, dim=dim or None)
            output.stdout.write(f"{text}\n")
