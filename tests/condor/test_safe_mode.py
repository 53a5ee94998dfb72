"""Safe mode, on real pools."""

import os
import signal

import pytest

from staysail import FailedError, OutcomeUnknownError
from staysail_plugins.condor.recovery import override
from staysail_plugins.condor.recovery.safe_mode import SafeMode
from staysail_plugins.condor.recovery.tools import Tools
from support.command import Command
from support.condor_agent import Operator
from support.condor_wedge import wedge
from support.waiting import PATIENCE, eventually


def test_no_universe_runs_until_safe_mode_is_off(make_pool, hub_site):
    pool = make_pool(start=False)
    # It stands for the gridmanager, which is all that ever acts on a grid job.
    (manager := pool.folder / "gridmanager").write_text(f"#!/bin/sh\n: > {pool.home()}/grid\n")
    manager.chmod(0o755)
    pool.configure({"GRIDMANAGER": manager, "GRIDMANAGER_CONTACT_SCHEDD_DELAY": 1})
    before = pool.config_file.read_bytes()
    with Command("condor", "safe-mode", "on") as command:
        command.ends(0, "safe mode is on since", "the schedd is down")
    pool.start()
    operator = Operator(hub_site, pool, kinds=())

    def found():
        found = operator.console.get("staysail.finding", timeout=PATIENCE).items
        return "safe-mode" in [record.values["code"] for record in found]

    for universe in ("vanilla", "local", "scheduler"):
        pool.submit(universe=universe, executable="/bin/touch", arguments=pool.home() / universe)
    pool.submit(universe="grid", grid_resource="condor localhost 127.0.0.1")
    log = pool.log_of("schedd")
    refusals = "GRIDMANAGER not defined", "Reached MAX_JOBS_RUNNING"
    eventually(lambda: all(each in log.read_text() for each in refusals))
    eventually(found)
    assert operator.call("recovery", "safe_mode_status")["schedd"] == "safe"
    assert [ad["JobStatus"] for ad in pool.jobs("JobStatus").values()] == [1] * 4
    assert not list(pool.home().iterdir())

    state = operator.call("recovery", "safe_mode_off")
    assert (state["on"], state["schedd"]) == (False, "normal")
    assert pool.config_file.read_bytes() == before
    eventually(lambda: not found())
    ran = {"vanilla", "local", "scheduler", "grid"}
    eventually(lambda: {each.name for each in pool.home().iterdir()} == ran)

    # These two would outlive a mere reconfig.
    running = [f"{pool.submit(universe=each)}.0" for each in ("local", "scheduler")]
    for job in running:
        pool.wait_for_status(job, 2)
    assert operator.call("recovery", "safe_mode_on")["schedd"] == "safe"
    for job in running:
        pool.wait_for_status(job, 1)


def test_a_wedged_schedd_is_killed_and_one_that_wedges_again_is_reported(make_pool):
    pool = make_pool({"DAEMON_LIST": "MASTER SCHEDD"})
    stuck = wedge(pool)
    with pytest.raises(OutcomeUnknownError, match="staysail condor repair"):
        SafeMode(Tools(None), wait=1).on()
    assert pool.pid("schedd") != stuck.pid
    stuck.log.unlink()
    os.kill(eventually(lambda: pool.pid("schedd")), signal.SIGKILL)
    mode = SafeMode(Tools(None))
    assert mode.on().schedd == "safe"
    pid = pool.pid("schedd")
    assert (mode.on().schedd, pool.pid("schedd")) == ("safe", pid)


def test_a_schedd_that_would_run_jobs_regardless_is_stopped(make_pool):
    environment = {"_CONDOR_SCHEDD.MAX_JOBS_RUNNING": "5"}
    pool = make_pool({"DAEMON_LIST": "MASTER SCHEDD"}, env=environment)
    with pytest.raises(FailedError, match=r"MAX_JOBS_RUNNING is 5.*stopped again"):
        SafeMode(Tools(None)).on()
    assert pool.pid("schedd") is None


@pytest.mark.parametrize(
    ("later", "ending"),
    [
        ("MAX_JOBS_RUNNING", "\n"),
        *(("SCHEDD.MAX_JOBS_RUNNING", e) for e in ("", "\r", "\r\n", " \\\n")),
    ],
)
def test_the_site_s_files_are_left_exactly_as_they_were(make_pool, tmp_path, later, ending):
    (folder := tmp_path / "config.d").mkdir()
    (local := tmp_path / "local").write_bytes(f"{later} = 7\nLAST = 1{ending}".encode())
    local.chmod(0o640)
    make_pool({"LOCAL_CONFIG_DIR": folder, "LOCAL_CONFIG_FILE": local}, start=False)
    before, tools = (local.read_bytes(), local.stat().st_mode), Tools(None)
    assert override.install(tools)
    assert tools.values("MAX_JOBS_RUNNING", "LAST") == {"MAX_JOBS_RUNNING": "0", "LAST": "1"}
    assert bool(list(folder.iterdir())) == (local.read_bytes() == before[0]) == ("." not in later)
    override.remove(tools)
    assert (local.read_bytes(), local.stat().st_mode) == before
    assert not list(folder.iterdir())


def test_lines_that_cannot_take_effect_are_not_left_behind(make_pool):
    config = {"SCHEDD_ARGS": "-local-name mine", "MINE.START_LOCAL_UNIVERSE": "true"}
    pool = make_pool(config, start=False)
    before = pool.config_file.read_bytes()
    with pytest.raises(FailedError, match=r"START_LOCAL_UNIVERSE is true \(.*condor_config, line"):
        SafeMode(Tools(None)).on()
    assert pool.config_file.read_bytes() == before
