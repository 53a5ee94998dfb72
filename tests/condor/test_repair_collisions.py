"""Output and log paths that collide, and the documented names that do not."""

import re
from pathlib import Path

from staysail_plugins.condor.recovery.collisions import collisions, uses
from support.command import Command
from support.condor_pool import USER
from support.job_queue import change, cluster, header
from support.queue_repair import read

DOCS = Path(__file__).parents[2] / "docs/condor-recovery.md"


def colliding(**queues):
    found = (
        use._replace(schedd=name)
        for name, path in queues.items()
        for use in uses(read(path).mirror.jobs())
    )
    return {each.path: [f"{u.schedd}:{u.job}" for u in each.uses] for each in collisions(found)}


def test_only_live_jobs_that_would_overwrite_each_other_collide(tmp_path):
    home = {"Iwd": '"/h"'}
    (a := tmp_path / "a").write_text(
        header()
        + cluster(1, 1, 5, UserLog='"/h/1.log"', Out='"/dev/null"', Err='"../dev/null"', **home)
        + cluster(2, 2, 3, 4, Out='"both"', Err='"both"', **home)
        + cluster(3, 1, 1, Out='"./x/../o"', Err='"e.$$(GlobalJobId)"', **home)
        + change("3.1", Out='"//h/o"')
        + cluster(4, 1, UserLog='"dag.log"', DAGManJobId=9, **home)
        + cluster(5, 1, UserLog='"dag.log"', DAGManJobId=9, **home)
    )
    (b := tmp_path / "b").write_text(header() + cluster(1, 1, UserLog='"1.log"', **home))
    assert colliding(a=a) == {"/h/o": ["a:3.0", "a:3.1"]}
    assert colliding(a=a, b=b)["/h/1.log"] == ["a:1.0", "a:1.1", "b:1.0"]
    with Command("condor", "queue", a, "--json") as command:
        warning = "staysail: paths collide: /h/o is the output of 3.0, the output of 3.1\n"
        assert (command.status, command.err) == (0, warning)


def test_names_on_a_real_schedd(make_pool):
    pool = make_pool({"DAEMON_LIST": "MASTER SCHEDD"})
    (names,) = re.findall(r"```ini\n(.*?)```", DOCS.read_text(), re.S)
    text = f"executable = /bin/true\n{names}queue 2\n"
    pool.run("condor_submit", "Site=one", user=USER, input=text)
    pool.submit(output="o$(Schedd)$(HOSTNAME)")
    (pool.home() / "sub").mkdir(mode=0o777)
    (pool.home() / "sub").chmod(0o777)
    pool.submit(output="sub/../o", should_transfer_files="YES")
    assert colliding(a=pool.queue_log) == {f"{pool.home()}/o": ["a:2.0", "a:3.0"]}
    ad = pool.jobs()["1.1"]
    assert ad["Out"] == f"one.{ad['QDate']}.1.1.out"
    assert ad["UserLog"] == f"{pool.home()}/one.{ad['QDate']}.1.log"
