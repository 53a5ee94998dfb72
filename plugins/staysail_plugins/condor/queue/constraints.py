"""Chooses jobs by a ClassAd expression, which the program in evaluator.py evaluates.

It is sent only the attributes that the expression can reach, and jobs that agree in those are
asked about once.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import trio

from staysail import FailedError

from .ads import JobAd, string_of

MAX_CHARACTERS = 65_536
#: For one batch of jobs, which an honest constraint finishes in milliseconds, and for them all.
BATCH_SECONDS = 5.0
TOTAL_SECONDS = 120
_START_SECONDS = 30.0
_BATCH = 500
_AT_ONCE = 2
_WORD = re.compile(r"[A-Za-z_]\w*")

Reached = tuple[tuple[str, str], ...]


def _words(text: str) -> frozenset[str]:
    """Every name that an expression may use. Too many do no harm, so strings are not told apart."""
    if text.isdigit() or string_of(text) is not None:
        return frozenset()
    return frozenset(_WORD.findall(text.lower()) + text.lower().split("'")[1::2])


class _Reach:
    def __init__(self, constraint: str) -> None:
        self._roots = _words(constraint)
        self._words = functools.lru_cache(4096)(_words)

    def __call__(self, job: JobAd) -> Reached:
        seen, pending, found = set(self._roots), list(self._roots), []
        for name in pending:
            if (text := job.text(name)) is not None:
                found.append((name, text))
                if more := self._words(text) - seen:
                    seen |= more
                    pending += more
        if "eval" in seen:  # it makes names out of strings
            found = list(job.texts().items())
        if "random" in seen:  # each job gets a throw of its own
            found.append(("_staysail_job", str(job.number)))
        return tuple(found)


class _Evaluator:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    async def tell(self, question: object) -> None:
        await self._stream.send_all(json.dumps(question).encode() + b"\n")

    async def hear(self) -> Any:
        line = b""
        while not line.endswith(b"\n"):
            if not (more := await self._stream.receive_some()):
                raise trio.BrokenResourceError
            line += more
        return json.loads(line)

    async def ask(self, question: object) -> Any:
        with trio.fail_after(BATCH_SECONDS):
            await self.tell(question)
            return await self.hear()


@contextlib.asynccontextmanager
async def _evaluator() -> AsyncIterator[_Evaluator]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        # Not our environment: under condor_master it holds a session key.
        environment = {k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "TZ")}
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "CONDOR_CONFIG": "ONLY_ENV"}
        program = str(Path(__file__).with_name("evaluator.py"))
        process = subprocess.Popen(
            [sys.executable, "-P", "-S", program, str(TOTAL_SECONDS)],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
        try:
            theirs.close()
            yield _Evaluator(trio.SocketStream(trio.socket.from_stdlib_socket(ours)))
        finally:
            process.kill()
            with trio.move_on_after(1, shield=True):
                while process.poll() is None:
                    await trio.sleep(0.002)


class Constraints:
    def __init__(self) -> None:
        self._turns = trio.Semaphore(_AT_ONCE)

    async def select(
        self, constraint: str, jobs: Iterator[JobAd], limit: int | None
    ) -> list[JobAd]:
        """Raises FailedError."""
        if len(constraint) > MAX_CHARACTERS or "\0" in constraint:
            cause = f"a constraint has at most {MAX_CHARACTERS:,} characters, and no NUL"
            raise FailedError("bad-constraint", cause)
        try:
            with trio.fail_after(TOTAL_SECONDS):
                async with self._turns, _evaluator() as evaluator:
                    await _begin(evaluator, constraint)
                    return await _sift(evaluator, _Reach(constraint), jobs, limit)
        except trio.TooSlowError:
            cause = f"takes over {BATCH_SECONDS:g} s for {_BATCH} jobs or {TOTAL_SECONDS} s in all"
        except trio.BrokenResourceError:
            cause = "needs too much memory, or is nested too deeply"
        except OSError as error:
            raise FailedError("no-evaluator", f"cannot start a process: {error}") from error
        raise FailedError("costly-constraint", f"the constraint, or an attribute in it, {cause}")


async def _begin(evaluator: _Evaluator, constraint: str) -> None:
    try:
        with trio.fail_after(_START_SECONDS):
            refusal = await evaluator.hear()
    except (trio.TooSlowError, trio.BrokenResourceError):
        refusal = "no-evaluator", "the process that evaluates constraints did not start"
    if refusal := refusal or await evaluator.ask(constraint):
        raise FailedError(*refusal)


async def _sift(
    evaluator: _Evaluator, reach: _Reach, jobs: Iterator[JobAd], limit: int | None
) -> list[JobAd]:
    chosen: list[JobAd] = []
    while (limit is None or len(chosen) < limit) and (
        batch := list(itertools.islice(jobs, _BATCH))
    ):
        reached = []
        for job in batch:
            reached.append(reach(job))
            if len(reached) % 50 == 0:
                await trio.lowlevel.checkpoint()
        distinct = list(dict.fromkeys(reached))
        answers = await evaluator.ask([dict(attributes) for attributes in distinct])
        verdicts = dict(zip(distinct, answers, strict=True))
        chosen += [job for job, seen in zip(batch, reached, strict=True) if verdicts[seen]]
    return chosen[:limit]
