"""The daemons' objects and events, on a real pool."""

import os
import signal

import pytest

from staysail_plugins.condor import ads
from support.condor_agent import Operator
from support.condor_pool import USER, Pool, open_folder
from support.waiting import PATIENCE, eventually, until


@pytest.fixture(scope="module")
def quiet_pool(condor_release):
    """For tests that leave ads behind or stop it, so each starts it."""
    with open_folder() as folder:
        made = Pool(folder, {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD"})
        yield made
        made.kill()


def test_every_kind_of_object_has_the_daemons_own_values(hub_site, pool):
    job = f"{pool.submit()}.0"
    operator = Operator(hub_site, pool)
    busy = eventually(lambda: [s for s in operator.get("slot") if s["job_id"] == job])[0]
    assert (busy["state"], busy["remote_owner"]) == ("Claimed", f"{USER}@localhost")
    assert (busy["cpus"], busy["memory"], busy["total_slots"]) == (1, 1024, 4)
    assert busy["start"] == "true" and "START" in busy["requirements"]
    eventually(lambda: sorted(slot["slot_id"] for slot in operator.get("slot")) == [1, 2, 3, 4])

    eventually(lambda: operator.one("scheduler")["total_running_jobs"] == 1)
    scheduler = operator.one("scheduler")
    assert scheduler["jobs_submitted_cum"] >= scheduler["jobs_submitted"] >= 1
    assert scheduler["job_submission_rate"] > 0
    submitter = eventually(lambda: [s for s in operator.get("submitter") if s["running_jobs"]])[0]
    assert submitter["owner"] == USER
    assert submitter["scheduler_ref"].key == {"name": scheduler["name"]}
    eventually(lambda: operator.one("job_server")["my_address"] == scheduler["my_address"])
    assert operator.one("job_server")["name"] == scheduler["name"]
    eventually(lambda: operator.one("negotiator")["total_slots"] == 4)
    eventually(lambda: operator.one("collector")["hosts_total"] == 4)
    assert operator.one("master")["daemons"]["STARTD"] == "running"
    for kind in ("master", "collector", "negotiator", "scheduler"):
        # An object comes from its process, and a new master sends its first ad seconds later.
        eventually(lambda: operator.one(kind)["condor_version"])  # noqa: B023
        values = operator.one(kind)
        assert values["pid"] == pool.pid("schedd" if kind == "scheduler" else kind)
        assert (values["state"], values["pool"]) == ("running", f"127.0.0.1:{pool.port}")
        assert values["condor_version"].startswith("$CondorVersion")
        assert 0 <= values["age"] < PATIENCE


def test_other_hosts_and_grid_ads_and_a_stale_ad(hub_site, quiet_pool):
    (pool := quiet_pool).start()
    operator = Operator(hub_site, pool, kinds=["scheduler"])
    wide = Operator(hub_site, pool, "wide", kinds=["scheduler"], scope="pool")
    name, address = operator.one("scheduler")["name"], '"<127.0.0.1:1>"'
    far = f'MyType="Scheduler"\nName="far"\nMachine="far"\nMyAddress={address}\nNumUsers="x"\n'
    pool.run("condor_advertise", "UPDATE_SCHEDD_AD", input=far)
    grid = f'MyType="Grid"\nName="batch x"\nHashName="x"\nOwner="kim"\nScheddName="{name}"\n'
    pool.run("condor_advertise", "UPDATE_GRID_AD", input=f"{grid}NumJobs=7\n")

    assert eventually(lambda: operator.get("grid"))[0]["num_jobs"] == 7
    assert operator.one("scheduler")["name"] == name
    seen = eventually(lambda: [s for s in wide.get("scheduler") if s["name"] == "far"])[0]
    assert (seen["state"], seen["num_users"]) == (None, None)
    with pytest.raises(Exception, match="call the sidecar on far"):
        wide.console.call(
            "wide", "condor.scheduler", "hold_job", {"id": "1.0"}, key={"name": "far"}
        )

    # The collector goes on serving a frozen schedd's ad, and each of our polls gets it.
    with pool.frozen("schedd"):
        eventually(lambda: operator.one("scheduler")["age"] > 4)
        assert operator.one("scheduler")["state"] == "running"


def test_a_death_is_told_from_a_stop(hub_site, quiet_pool):
    (pool := quiet_pool).start()
    operator = Operator(hub_site, pool, kinds=["scheduler"])

    def next_event():
        event = until(events, lambda event: event.values["subsystem"] != "COLLECTOR")[-1]
        return event.schema.removeprefix("condor.daemon_"), *event.values.values()

    with operator.console.events(schema="condor.daemon_*", from_start=True) as events:
        first = pool.pid("schedd")
        os.kill(first, signal.SIGKILL)
        kind, subsystem, pid, reason = next_event()
        assert (kind, subsystem, pid) == ("died", "SCHEDD", first) and "signal 9" in reason
        assert next_event() == ("started", "SCHEDD", second := pool.pid("schedd"))

        pool.start()
        assert operator.call("master", "stop", subsystem="schedd") == "stopped"
        assert next_event() == ("stopped", "SCHEDD", second, "exited with status 0")
        assert operator.one("scheduler")["state"] == "stopped"
        operator.refused("not-reached", "scheduler", "hold_job", id="1.0")
        assert operator.call("master", "stop", subsystem="COLLECTOR") == "stopped"
        assert operator.call("master", "start", subsystem="SCHEDD") == "running"
        assert next_event() == ("started", "SCHEDD", pool.pid("schedd"))
        for name in ("MASTER", "STARTD", "SCHEDD\n"):
            operator.refused("no-such-daemon", "master", "stop", subsystem=name)

        master = pool.pid("master")
        pool.kill()
        assert next_event()[:3] == ("died", "MASTER", master)
        assert next_event()[:2] == ("died", "SCHEDD")
        eventually(lambda: operator.one("master")["state"] == "dead")

        pool.start()
        assert {next_event()[:2], next_event()[:2]} == {
            ("started", "MASTER"),
            ("started", "SCHEDD"),
        }
        pool.stop()
        assert {next_event()[:2], next_event()[:2]} == {
            ("stopped", "MASTER"),
            ("stopped", "SCHEDD"),
        }


def test_a_configuration_that_cannot_be_read_is_a_finding(hub_site, tmp_path):
    hub_site.agent(plugins={"condor": {"config": str(tmp_path / "missing")}})
    console = hub_site.console()
    (finding,) = eventually(lambda: console.get("staysail.finding").items)
    assert finding.key["code"] == "unusable-condor"


@pytest.mark.parametrize("value", ["x", 1e400, float("nan"), 2**70, None])
def test_a_value_that_does_not_fit_is_left_out(value):
    values = ads.values_of("slot", {"name": "a", "memory": value, "jobstart": value, "disk": 3})
    assert (values["memory"], values["job_start"], values["disk"]) == (None, None, 3)
