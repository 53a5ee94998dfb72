"""Drives a program whose functions are called by name, with one line of JSON each way."""

import contextlib
import json
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PATIENCE = 60.0


class Program:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def tell(self, function: str, *arguments: object) -> None:
        self._process.stdin.write(json.dumps([function, *arguments]).encode() + b"\n")

    def answered(self, timeout: float) -> bool:
        return bool(select.select([self._process.stdout], [], [], timeout)[0])

    def answer(self) -> Any:
        if not (line := self.answered(PATIENCE) and self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args[-1]} did not answer")
        return json.loads(line)

    def ask(self, function: str, *arguments: object) -> Any:
        self.tell(function, *arguments)
        return self.answer()


def spawn(name: str, *arguments: str, **options: Any) -> subprocess.Popen:
    """Start a module of this folder, with pipes to its input and from its output."""
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes, **options)


@contextlib.contextmanager
def running(name: str) -> Iterator[Program]:
    """Run a module of this folder that ends by calling ``obey``."""
    with spawn(name, bufsize=0) as process:
        try:
            yield Program(process)
            process.stdin.close()  # a killed agent would leave its ring behind
            process.wait(PATIENCE)
        finally:
            process.kill()


def obey(target: object) -> None:
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(getattr(target, function)(*arguments)), flush=True)
