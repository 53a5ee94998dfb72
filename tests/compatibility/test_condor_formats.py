"""What the HTCondor plugin leaves on a host or tells other sidecars, as the first release wrote it.

The ring of the daemons' plugin has no sample: each record names its build, and only that reads it.
"""

import base64
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from staysail import FailedError, InvalidValueError
from staysail_plugins.condor.live import shared
from staysail_plugins.condor.recovery import override, undoing
from staysail_plugins.condor.recovery.tools import Setting
from support.queue_repair import Unguarded, read
from support.waiting import PATIENCE

SAMPLES = Path(__file__).with_name("samples")
BACKUP = "job_queue.log.repair-20261225T160000Z-a1b2c3"


@pytest.fixture
def spool(tmp_path):
    return shutil.copytree(SAMPLES / "condor-repair-v1", tmp_path / "spool")


def ads(path):
    return {job.id: job.texts() for job in read(path).mirror.jobs()}


def test_an_old_repair_is_undone(spool):
    record = undoing.load(str(spool / BACKUP))
    one, two = '"submit1#1.0#1798189204"', '"submit1#2.0#1798189204"'
    assert (record.queue, record.sequence) == ("/var/lib/condor/spool/job_queue.log", 1)
    assert [(c.id, c.identity, c.attribute, c.before, c.after) for c in record.changes] == [
        ("1.0", one, "UserLog", None, '"/dev/null"'),
        ("1", "1798189204", "UserLog", '"/home/kim/k.log"', '"/dev/null"'),
        ("2.0", two, "JobStatus", "1", "5"),
        ("2.0", two, "LastJobStatus", None, "1"),
        ("2.0", two, "EnteredCurrentStatus", None, "1798189300"),
        ("2.0", two, "HoldReason", None, '"für \\"kim\\""'),
        ("2.0", two, "HoldReasonCode", None, "1"),
        ("2.0", two, "HoldReasonSubCode", None, "0"),
    ]
    queue = read(path := spool / "job_queue.log")
    assert ads(path) != ads(spool / BACKUP)
    queue.apply(trio.run(undoing.reverse, record, queue.mirror, 1), Unguarded())
    assert ads(path) == ads(spool / BACKUP)


def test_a_newer_repair_is_not_undone(spool):
    (spool / f"{BACKUP}.undo").write_text('{"version": 2}')
    with pytest.raises(InvalidValueError, match="version 2, from a newer Staysail"):
        undoing.load(str(spool / BACKUP))


def leave_safe_mode(folder):
    files = sorted(map(str, folder.iterdir()))
    override.remove(SimpleNamespace(files=lambda: files, settings=lambda name: {name: Setting()}))


def contents(folder):
    return {each.name: each.read_text() for each in folder.iterdir()}


def test_an_old_safe_mode_is_noticed_and_turned_off(tmp_path):
    folder = shutil.copytree(SAMPLES / "condor-safe-mode-v1", tmp_path / "config")
    for text in contents(folder).values():
        lines = (line.partition("=") for line in text.splitlines() if line.startswith("SCHEDD."))
        settings = {name[7:].strip(): Setting(value.strip()) for name, _, value in lines}
        assert settings[override.MARK].value == "2026-12-25T15:58:48Z"
        assert override.leaks(settings) == []
    leave_safe_mode(folder)
    assert contents(folder) == {"condor_config.local": "MAX_JOBS_RUNNING = 7\n"}


def test_a_newer_safe_mode_is_left_on(tmp_path):
    folder = shutil.copytree(SAMPLES / "condor-safe-mode-v1", tmp_path / "config")
    last = folder / "zzzz-staysail-safe-mode.conf"
    last.write_text(last.read_text().replace("version 1", "version 2"))
    before = contents(folder)
    with pytest.raises(FailedError, match="version 2 of its lines, from a newer Staysail"):
        leave_safe_mode(folder)
    assert contents(folder) == before


def test_an_old_peer_is_understood(spool):
    told = json.loads((SAMPLES / "condor-peers-v1/objects.json").read_text())
    host = shared.ScheddHost(**told["condor.schedd_host"])
    assert (host.name, host.pool, host.host) == ("ha@", "cm.example.org", "submit1.example.org")
    assert (host.state, host.pid, host.age) == ("working", 200, 0.3)
    assert (host.lock, host.lock_inode) == ("/ha/SCHEDD.lock", 5)
    assert (host.paths_version, host.paths_omitted) == ("7ace323db41ed8f6", 0)
    digests = base64.b64decode(told["condor.output_digests"]["digests"])
    assert (digests, len(digests)) == (shared.digest_of("/home/kim/k.log"), shared.DIGEST_BYTES)

    mirror = read(spool / BACKUP).mirror
    mirror.problem = None
    trio.run((paths := shared.Paths(lambda: mirror))._index, mirror)
    ((_, ours),) = trio.run(paths.path, {"digest": "d752d917ecd285d0"}, 0, 1)
    theirs = told["condor.output_path"]
    assert {name: getattr(ours, name) for name in theirs} == theirs
    assert (ours.path, ours.kind, ours.job, ours.owner) == ("/home/kim/k.log", "log", "1.0", "kim")


def test_old_lines_in_htcondors_configuration_still_start_the_sidecar(tmp_path):
    text = (SAMPLES / "condor-config-v1/60-staysail.conf").read_text()
    lines = dict(line.split(" = ") for line in text.splitlines())
    (tmp_path / "sidecar.toml").write_text('name = "submit1"\n')
    here = {
        "/opt/staysail/bin/python3": sys.executable,
        "$(STAYSAIL_LOG)": tmp_path / "StaysailLog",
        "/etc/staysail/sidecar.toml": tmp_path / "sidecar.toml",
    }
    words = [here.get(word, word) for word in shlex.split(lines["STAYSAIL_ARGS"].strip('"'))]
    command = [lines["STAYSAIL"], "CONDOR_CONFIG=ONLY_ENV", *words, "--check", "--json"]
    assert json.loads(subprocess.check_output(command, timeout=PATIENCE))["name"] == "submit1"
    assert (tmp_path / "StaysailLog").exists()
