"""``staysail condor repair``: change jobs while the schedd is down."""

import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import click
import trio

from staysail_plugins.condor import knobs
from staysail_plugins.condor.queue import JobAd
from staysail_plugins.condor.recovery import plans, undoing
from staysail_plugins.condor.recovery.exclusion import Guard
from staysail_plugins.condor.recovery.plans import Plan
from staysail_plugins.condor.recovery.queue_file import QueueFile
from staysail_plugins.condor.recovery.tools import Tools
from staysail_plugins.condor.secrets import is_secret, scrub

from ..._errors import InvalidValueError
from .. import inputs, options, output, wording
from ..exits import Exit
from .constraint import constraint_option

_SHOWN = 40
_writing = options.together(
    click.option("--dry-run", is_flag=True, help="Only show what would change."),
    options.yes,
    click.option(
        "--backup-dir",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        help="Where the backup goes, if not beside the queue.",
    ),
    options.as_json,
)
_choosing = options.together(
    click.argument("ids", metavar="[ID]...", nargs=-1),
    constraint_option,
    _writing,
)
_reason = click.option(
    "--reason",
    metavar="TEXT",
    default="via staysail condor repair",
    show_default=True,
    help="For the job's ad.",
)


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:5]) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)


def _show(plan: Plan, queue: QueueFile, as_json: bool) -> None:
    alike = defaultdict(list)
    planned = {(each.id, each.attribute): each.after for each in plan.changes}
    for id, _, name, before, after in plan.changes:
        if (job := queue.mirror.job(id)) is not None:  # it may inherit from its cluster
            before = job.text(name)
            after = after or planned.get(
                (id.partition(".")[0], name), job.cluster.text(name.lower())
            )
        before, after = (t and ("..." if is_secret(name) else scrub(t)) for t in (before, after))
        if as_json:
            output.json_line({"id": id, "attribute": name, "before": before, "after": after})
        alike[f"{name}: {before or '(unset)'} -> {after or '(unset)'}"].append(id)
    for id, cause in plan.skipped.items():
        if as_json:
            output.json_line({"id": id, "skipped": cause})
        alike[f"left alone: {cause}"].append(id)
    if not as_json:
        output.line(f"Dry run on {queue.path}:")
        for text, ids in list(alike.items())[:_SHOWN]:
            output.line(f"  {_some(ids)}  {text}")
        if len(alike) > _SHOWN:
            output.line(f"  and {len(alike) - _SHOWN:,} more lines, which --json shows")
    if torn := queue.parser.fed - queue.parser.offset:
        size = wording.counted(torn, "byte")
        output.notice(f"the queue ends in {size} of an unfinished write, which the schedd ignores")
    for note in plan.notes:
        output.notice(note)


def _carry_out(
    make: Callable[[QueueFile], Awaitable[Plan]],
    dry_run: bool,
    yes: bool,
    backup_dir: str | None,
    as_json: bool,
) -> Plan | None:
    """None if the operator has declined."""
    tools = Tools(None)
    queue = QueueFile(knobs.queue_file(tools.values(*knobs.QUEUE_FILE)))
    trio.run(queue.read)
    plan, backup = trio.run(make, queue), None
    _show(plan, queue, as_json)
    queue.prove(guard := Guard(tools))
    if plan.changes and not dry_run:
        if not yes and not inputs.has_terminal():
            raise InvalidValueError("nothing was changed: with no terminal, a repair needs --yes")
        if not yes and not inputs.confirm("Go ahead?"):
            output.notice("nothing was changed")
            return None
        backup = queue.apply(plan, guard, backup_dir)
    jobs = len({change.id for change in plan.changes if "." in change.id})
    if as_json:
        output.json_line({"written": bool(backup), "jobs": jobs, "backup": backup})
    elif backup:
        output.line(f"Changed {wording.counted(jobs, 'job')}. The old queue is {backup}")
        output.line(f"To reverse it:       staysail condor repair undo {backup}")
        output.line("To start the schedd: condor_on -daemon schedd")
    else:
        output.line("Nothing was changed.")
    return plan


def _on_jobs(
    make: Callable[[QueueFile, list[JobAd]], Plan | Awaitable[Plan]],
    ids: tuple[str, ...],
    constraint: tuple[str, ...],
    **writing: Any,
) -> Exit:
    async def plan(queue: QueueFile) -> Plan:
        first, *others = constraint or [None]
        jobs = await plans.select(queue.mirror, ids, first)
        for each in others:
            jobs = await plans.select(queue.mirror, [job.id for job in jobs], each)
        made = make(queue, jobs)
        return made if isinstance(made, Plan) else await made

    return Exit.DONE if _carry_out(plan, **writing) else Exit.FAILED


@click.group()
def repair() -> None:
    """Change jobs in this host's queue while its schedd is down.

    First run `condor_off -fast -daemon schedd`, and `kill -9` the schedd if it is wedged. Each
    command shows a dry run, asks, and keeps a backup. An ID is a cluster (12) or a job (12.0).
    CONDOR_CONFIG names the configuration.
    """


@repair.command()
@_reason
@_choosing
def hold(reason: str, **given: Any) -> Exit:
    """Put jobs on hold."""
    return _on_jobs(lambda _, jobs: plans.hold(jobs, reason, int(time.time())), **given)


@repair.command()
@_reason
@_choosing
def remove(reason: str, **given: Any) -> Exit:
    """Mark jobs as removed."""
    return _on_jobs(lambda _, jobs: plans.remove(jobs, reason, int(time.time())), **given)


@repair.command()
@click.option(
    "--set",
    "values",
    metavar="NAME=EXPR",
    multiple=True,
    required=True,
    callback=options.pairs,
    help="A ClassAd expression, so a string needs double quotes. May be repeated.",
)
@_choosing
def edit(values: dict[str, str], **given: Any) -> Exit:
    """Set attributes of jobs."""
    return _on_jobs(lambda _, jobs: plans.edit(jobs, values), **given)


@repair.command("redirect-log")
@click.option("--to", metavar="PATH", default=os.devnull, show_default=True, help="The new log.")
@_choosing
def redirect_log(to: str, **given: Any) -> Exit:
    """Give jobs another user log."""
    return _on_jobs(lambda queue, jobs: plans.redirect_log(queue.mirror, jobs, to), **given)


@repair.command()
@click.argument("backup")
@_writing
def undo(backup: str, **writing: Any) -> Exit:
    """Reverse the repair that made BACKUP.

    Jobs that have changed or left since are left alone, and the exit status is then 1.
    """
    record = undoing.load(backup)

    async def plan(queue: QueueFile) -> Plan:
        if record.queue != queue.path:
            raise InvalidValueError(f"that repair was of {record.queue}, not of {queue.path}")
        return await undoing.reverse(record, queue.mirror, queue.parser.sequence)

    done = _carry_out(plan, **writing)
    return Exit.DONE if done and not done.skipped else Exit.FAILED


for _command in repair.commands.values():
    options.accept_shared(_command)
