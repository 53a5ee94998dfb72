"""Each incident, staged once on real pools with short thresholds, is raised and then cleared."""

import re

import pytest

from support import incidents
from support.condor_pool import USER


@pytest.fixture
def stage(hub_site, condor_release):
    with incidents.Stage(hub_site, incidents.QUICK) as made:
        yield made


def says(outcome, summary, *evidence):
    assert re.fullmatch(summary, outcome.summary), outcome
    for pattern in evidence:
        assert any(re.search(pattern, line) for line in outcome.evidence), (pattern, outcome)


def test_crashes_hangs_a_lost_child_and_an_early_stop(stage):
    crash, hang, at_exit, lost, stopped, early = incidents.endings(stage)
    schedd = r"the schedd \(pid \d+\)"
    says(crash, f"{schedd} (died of signal 11|dumped its stack)", "^(Master|Sched)Log: ")
    says(hang, rf"{schedd} logged its exit \d+ s ago, and is still there", "EXITING", "^state: ")
    says(at_exit, f"{schedd} .* after logging its exit", "signal 11|Stack dump")
    says(lost, rf"{schedd} has been dead for \d+ s, but the master has not noticed", "zombie")
    says(stopped, r"the master has been stopped by a signal for \d+ s; kill -CONT \d+ .*")
    says(
        early,
        r"the master was stopped .* by SIGQUIT .*, which was sh .*boot-script.*",
        "started by",
    )
    assert "hunter2" not in str(early)
    ordered = stage.watches[0].event("condor.stop_ordered").values
    assert (ordered["signal"], "boot-script" in ordered["sender_command"]) == ("SIGQUIT", True)


def test_colliding_outputs_and_a_schedd_that_is_blocked_on_a_log(stage):
    collision, opening, writing = incidents.user_logs(stage)
    says(
        collision, r"job 1.0 here and job 2.0 on schedd other@localhost both write \S+/results.txt"
    )
    blocked = r"the schedd has been blocked for \d+ s"
    says(opening, f"{blocked} opening k.log as user {USER}, for cluster 2", "/k.log$")
    says(writing, f"{blocked} (writing to|on) full.log as user {USER}, for cluster 3", "/full.log$")


def test_a_stale_lock_and_a_split_brain(stage):
    stale, split = incidents.high_availability(stage)
    says(stale, "this host holds the HA lock, .* the schedd has been stopped .*", "SCHEDD.lock")
    says(split, r"two schedds are running under one HA lock: pid \d+ here, and pid \d+ on .*")
    assert "stale-ha-lock" not in stage.watches[1].codes


def test_a_dry_pool_and_a_storm_of_shadows(stage):
    dry, storm = incidents.jobs(stage)
    says(dry, r"no job was matched in \d+ negotiation cycles .*", "idle jobs in the queue: 4")
    says(storm, r"\d+ shadows failed in .*", f"on node localhost, user {USER}, status")


def test_a_sidecar_under_the_master_tells_of_an_early_stop_at_its_next_start(stage):
    (early,) = incidents.under_the_master(stage)
    assert re.search("the master was stopped .* by SIGQUIT from pid", early.summary)
