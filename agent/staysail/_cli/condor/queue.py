"""``staysail condor queue``: the jobs in a job_queue.log, with no schedd, broker or sidecar."""

import contextlib
import gzip
import io
import os
import stat
import zlib
from collections import Counter
from collections.abc import Iterator

import click
import trio

from staysail_plugins.condor.queue import DamageError, JobAd, Mirror, Parser, Status
from staysail_plugins.condor.queue.follower import PIECE_BYTES, absorb
from staysail_plugins.condor.queue.objects import moment
from staysail_plugins.condor.queue.pages import record_of
from staysail_plugins.condor.recovery import collisions

from ..._errors import FailedError, InvalidValueError
from .. import options, output, wording
from ..exits import Exit
from ..tables import Column, Row, show
from .constraint import constraint_option

_TITLES = "ID", "OWNER", "STATUS", "SUBMITTED", "COMMAND", "HOLD REASON"


def _pieces(path: str) -> Iterator[bytes]:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
        if stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
            raise OSError("it is a terminal or a device")
        stream: io.BufferedIOBase = file
        if file.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.GzipFile(fileobj=file))
        while piece := stream.read(PIECE_BYTES):
            yield piece


async def _select(path: str, constraint: str) -> list[JobAd]:
    mirror, parser = Mirror(), Parser()
    try:
        for piece in _pieces(path):
            await absorb(parser, mirror.table, piece)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        hint = "; name the job_queue.log in it" * isinstance(error, IsADirectoryError)
        raise InvalidValueError(f"cannot read {path}: {cause}{hint}") from None
    except DamageError as error:
        verdict = "is damaged at" if parser.recognised else "is not a job queue:"
        raise InvalidValueError(f"{path} {verdict} {error}") from None
    if not parser.recognised:
        raise InvalidValueError(f"{path} is not a job queue: there is no record in it")
    if parser.torn:
        output.notice(
            f"{path} ends in an unfinished line or transaction; as by the schedd, "
            f"the last {wording.counted(parser.fed - parser.offset, 'byte')} are left out"
        )
    mirror.loaded = True
    try:
        return await mirror.select(constraint)
    except FailedError as error:
        if error.code == "no-evaluator":
            raise
        raise InvalidValueError(error.message) from None


def _row(job: JobAd) -> Row:
    submitted = moment(job, "QDate")
    command = job.string("Cmd"), job.string("Arguments") or job.string("Args")
    return [
        job.id,
        job.string("Owner") or "",
        job.status.name,
        submitted.astimezone().strftime("%Y-%m-%d %H:%M:%S") if submitted else "",
        " ".join(filter(None, command)),
        (job.status is Status.held and job.string("HoldReason")) or "",
    ]


@click.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@constraint_option
@click.option("--totals", is_flag=True, help="Print only how many jobs have each status.")
@options.as_json
def queue(file: str, constraint: tuple[str, ...], totals: bool, as_json: bool) -> Exit:
    """Show the jobs in FILE, a schedd's job_queue.log.

    The schedd may be running, stuck or dead. Claim ids, keys and environments are never shown.
    FILE may be gzipped, or - for stdin.
    """
    if not all(each.strip() for each in constraint):
        raise InvalidValueError("--constraint is empty; leave it out to see every job")
    joined = constraint[0] if len(constraint) == 1 else " && ".join(f"({c})" for c in constraint)
    jobs = trio.run(_select, file, joined)
    counts = Counter(job.status for job in jobs)
    if as_json and totals:
        output.json_line({"jobs": len(jobs), **{status.name: counts[status] for status in Status}})
    elif as_json:
        all(output.json_line(record_of(job)) for job in jobs)
    else:
        if jobs and not totals:
            titles = _TITLES if counts[Status.held] else _TITLES[:-1]
            columns = [Column(title, identifies=title == "ID") for title in titles]
            show(columns, (_row(job)[: len(titles)] for job in jobs))
            output.line()
        parts = ", ".join(f"{counts[each]:,} {each.name}" for each in Status if counts[each])
        output.line(wording.counted(len(jobs), "job") + (parts and f": {parts}"))
    for warning in collisions.warnings(jobs):
        output.notice(warning)
    return Exit.DONE
