"""The keys that ``staysail condor ... --json`` prints. More may come, and none may go."""

import shutil
from pathlib import Path

import pytest

from support.command import Command
from support.condor_logs import boot, died, spawned, written
from support.condor_pool import Pool, open_folder, require_condor

QUEUE = Path(__file__).with_name("samples") / "condor-repair-v1/job_queue.log"


def records(*arguments, status=0, **options):
    with Command("condor", *arguments, "--json", **options) as command:
        return command.ends(status).records


def has(record, **values):
    assert {name: record[name] for name in values} == values


@pytest.fixture
def stopped():
    require_condor()
    with open_folder() as folder:
        yield Pool(folder)


def test_config_and_build_plugin(tmp_path):
    has(records("config")[0], name="STAYSAIL", value="/usr/bin/env")
    has(*records("build-plugin", "--output", tmp_path), path=f"{tmp_path}/staysail-condor.so")


def test_queue():
    _, job = records("queue", QUEUE)
    has(job, id="2.0", status="held")
    has(job["ad"], Owner="kim", JobStatus=5)
    (totals,) = records("queue", QUEUE, "--totals")
    has(totals, jobs=2, idle=0, running=1, removed=0, completed=0, held=1, suspended=0)
    has(totals, transferring_output=0, unknown=0)


def test_diagnose():
    log = written([*boot(0), died(900), spawned(910, pid=300), spawned(1000, "startd", 400)])
    (found,) = records("diagnose", "-", status=1, stdin=log, env={"TZ": "CET-1"})
    has(found, finding="crash", subject="schedd", severity="error")
    has(found, summary="the schedd (pid 200) died of signal 11")
    has(found, since="2026-04-13T10:15:00Z", cleared="2026-04-13T10:15:30Z")
    has(found, evidence=[f"(stdin):5: {written([died(900)]).strip()}"])
    assert "stack dump" in found["advice"]


def test_repair(stopped):
    shutil.copy(QUEUE, stopped.queue_log)
    first, *_, skipped, last = records("repair", "hold", 1, 2, "--yes", env=stopped.environment)
    has(first, id="1.0", attribute="JobStatus", before="2", after="5")
    has(skipped, id="2.0", skipped="it is held already")
    has(last, written=True, jobs=1)
    assert Path(last["backup"]).read_bytes() == QUEUE.read_bytes()


def test_safe_mode(stopped):
    (state,) = records("safe-mode", "on", env=stopped.environment)
    has(state, on=True, schedd="down", problems=[])
    assert state["since"].endswith("Z") and state["origin"].startswith(str(stopped.config_file))
