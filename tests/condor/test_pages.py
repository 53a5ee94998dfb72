"""The examples on the HTCondor pages, taken from the pages themselves."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from staysail_plugins.condor import CondorPlugin
from support.command import Command
from support.condor_agent import Operator
from support.condor_logs import died, written
from support.condor_pool import USER
from support.condor_wedge import wedge
from support.job_queue import change, cluster, header
from support.waiting import PATIENCE, eventually

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", (DOCS / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language}"
    return [block.replace("\\\n", "") for block in found]


def commands(page, language, *subcommands):
    """The arguments of the page's lines that begin with one of these, up to any redirection."""
    wanted = rf"(?m)^ *(?:\$ )?\S*staysail ((?:{'|'.join(subcommands)}) .*)"
    lines = re.findall(wanted, "".join(blocks(page, language)))
    assert lines, f"{page} does not run {subcommands}"
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]


def test_the_set_up_prints_lines_for_the_files_that_it_makes(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "opt").mkdir()
    (tmp_path / "etc/sidecar.toml").write_text(blocks("condor.md", "toml")[0])
    (tmp_path / "etc/password").write_text("for-tests")
    (tmp_path / "etc/password").chmod(0o600)
    for words in commands("condor.md", "sh", "condor", "sidecar"):
        here = [re.sub(r"^(/etc|/opt)/staysail", rf"{tmp_path}\1", word) for word in words]
        with Command(*here, env={"CONDOR_CONFIG": "ONLY_ENV"}) as command:
            printed = command.ends(0).so_far
    assert f"{tmp_path}/opt/staysail-condor.so\n" in printed and "does not exist" not in printed


def test_an_operator_finds_holds_and_reads_jobs(pool, hub_site):
    operator = Operator(hub_site, pool, name="condor@submit1")
    one = pool.submit({"+Submission": '"sweep"'}, error="sweep.err", requirements="false")
    pool.run("sh", "-c", "echo oh no > sweep.err", user=USER)
    two = pool.submit(requirements="false")
    operator.await_job(f"{two}.0")

    def start(words):
        words = [word.replace("kim", USER).replace("12.0", f"{one}.0") for word in words]
        shared = "--json", "--broker", hub_site.broker.url, "--timeout", PATIENCE
        return hub_site.enter_context(Command(*words, *shared))

    get, hold, dry_run = commands("condor.md", "sh", "get", "call")
    got, _ = start(get), start(hold).ends(0)
    assert [job["key"]["id"] for job in got.ends(0).records] == [f"{one}.0", f"{two}.0"]
    assert pool.jobs()[f"{one}.0"]["HoldReason"].startswith("fills the disk")
    eventually(lambda: operator.one("job_server")["totals"]["held"])
    would, *jobs, held, fetched, sweep = (
        each.ends(0).records
        for each in [*map(start, [dry_run, *commands("condor-queue.md", "console", "get", "call")])]
    )
    assert would[0]["result"] == {"matched": 1, "changed": 0, "jobs": [f"{two}.0"]}
    assert [[job["key"]["id"] for job in each] for each in jobs] == [[f"{one}.0"]] * 2
    assert [each["key"] for each in held + sweep] == [{"name": "sweep"}] * 2
    assert fetched[0]["result"] == "oh no\n"


def test_the_queue_is_shown_as_on_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reason = '"submitted on hold at user\'s request"'
    jobs = cluster(1, 2, Args='"600"') + cluster(2, 5, Args='"600"', HoldReason=reason)
    jobs += change("02.-1", QDate=1798189205) + cluster(3, 1, Owner='"lee"')
    Path("job_queue.log").write_text(header() + jobs)
    (words,) = commands("condor-queue.md", "console", "condor")
    with Command(*words, env={"TZ": "UTC"}) as command:
        assert command.ends(0).out == blocks("condor-queue.md", "console")[0].partition("\n")[2]


def test_the_runbook_diagnoses_logs_and_sets_a_threshold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["MasterLog.old.gz", "SchedLog", "mail.txt", "log/a", "submit1/a", "submit2/a"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(written([died(0)]))
    for words in commands("runbook.md", "sh", "condor"):
        with Command(*(word.replace("/var/log/condor", "log") for word in words)) as command:
            command.ends(1, "died of signal 11")
    settings = tomllib.loads(*blocks("runbook.md", "toml"))["plugins"]["condor"]
    assert CondorPlugin(settings).settings.thresholds.storm_window == 120


def test_a_wedged_schedd_is_recovered_line_by_line(make_pool):
    pool = make_pool({"DAEMON_LIST": "MASTER SCHEDD"})
    other, stuck = pool.submit(), wedge(pool)
    script = blocks("condor-recovery.md", "sh")[0].replace("PID", str(stuck.pid))
    # With no terminal, nobody can confirm.
    script = script.replace("redirect-log 12", f"redirect-log {stuck.cluster} --yes")
    path = f"{Path(sys.executable).parent}:{pool.environment['PATH']}"
    said = subprocess.check_output(
        ["sh", "-ec", script],
        env=pool.environment | {"PATH": path},
        text=True,
        timeout=4 * PATIENCE,
    )
    assert "starts no job" in said and said.endswith("may run jobs\n")
    eventually(lambda: list(pool.jobs("JobStatus")) == [f"{other}.0"])
