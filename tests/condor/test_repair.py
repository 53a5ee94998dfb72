"""Offline repair, on files alone: what it writes, what it refuses, and interruptions."""

import itertools
import os

import pytest
import trio

from staysail import FailedError, InvalidValueError, OutcomeUnknownError
from staysail._cli.condor.repair import _show
from staysail_plugins.condor.recovery import plans, undoing
from support.condor_pool import ROOT
from support.job_queue import CLAIM, KEY, append, change, cluster, header, replace, transaction
from support.queue_repair import Unguarded, crashes, interrupted, read

QUEUE = header() + cluster(1, 1, 2, 4, UserLog='"/home/kim/k.log"') + cluster(2, 1)
QUEUE += change("1.1", ClaimId=CLAIM, CurrentHosts=1, Note=CLAIM, GlobalJobId='"a#1.1#5"')
TORN = "105 \n103 2.0 JobStatus 3\n103 2.0 Remo"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # hundreds of them, and no power is cut here
    (path := tmp_path / "job_queue.log").write_text(QUEUE)
    path.chmod(0o640)
    if ROOT:
        os.chown(path, 1, 2)
    return path


def ads(path):
    return {job.id: job.texts() for job in read(path).mirror.jobs()}


def hold(path, *ids, guard=None, action=plans.hold):
    queue = read(path)
    jobs = trio.run(plans.select, queue.mirror, ids, None)
    return queue.apply(action(jobs, "why", 99), guard or Unguarded())


def undo(path, backup):
    queue = read(path)
    plan = trio.run(undoing.reverse, undoing.load(backup), queue.mirror, queue.parser.sequence)
    queue.apply(plan, Unguarded())
    return plan.skipped


def statuses(path):
    return [job.status.name for job in read(path).mirror.jobs()]


def test_a_repair_is_one_transaction_with_a_backup_and_can_be_undone(path):
    append(path, TORN)
    before, status = ads(path), path.stat()
    backup = hold(path, "1")
    assert statuses(path) == ["held", "held", "completed", "idle"]
    codes = [line[:3] for line in path.read_text().removeprefix(QUEUE).splitlines()]
    assert [code for code, _ in itertools.groupby(codes)] == ["105", "103", "106"]
    assert (path.parent / backup).read_text() == QUEUE + TORN
    assert KEY not in (path.parent / f"{backup}.undo").read_text()
    kept = {(s.st_uid, s.st_gid, s.st_mode) for s in map(os.stat, path.parent.iterdir())}
    assert kept == {(status.st_uid, status.st_gid, status.st_mode)}
    assert undo(path, backup) == {}
    assert ads(path) == before


def test_undo_after_the_schedd_has_run_keeps_what_happened_since(path):
    held, removed = hold(path, "1"), hold(path, "2", "1.2", action=plans.remove)
    since = transaction(change("1.0", JobStatus=2), cluster(3, 1), "102 1.2\n")
    replace(path, path.read_text().replace("107 1 ", "107 2 ") + since)
    assert undo(path, held) == {"1.0": "its JobStatus has changed since the repair"}
    assert undo(path, removed) == {
        "1.2": "it has left the queue",
        "2.0": "the schedd has begun to remove it",
    }
    assert statuses(path) == ["running", "idle", "removed", "idle"]  # 1.1 has lost its claim
    append(path, change("1.1", GlobalJobId='"a#1.1#6"'))
    assert undo(path, held)["1.1"] == "another job has its id now"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"1"', '"1 +"', "altered"),
        ('"version": 1', '"version": 2', "version"),
        ("{", "", "not the"),
    ],
)
def test_a_record_that_is_not_as_written_is_refused(path, old, new, cause):
    record = path.parent / f"{hold(path, '1')}.undo"
    record.write_text(record.read_text().replace(old, new))
    with pytest.raises(InvalidValueError, match=cause):
        undoing.load(str(record))


def test_a_cluster_s_log_is_redirected_only_with_all_its_jobs(path):
    mirror = read(path).mirror
    jobs = list(mirror.jobs())
    assert [c.id for c in plans.redirect_log(mirror, jobs[:2], "/x").changes] == ["1.0", "1.1"]
    whole = plans.redirect_log(mirror, jobs, "/x")
    assert b'103 01.-1 UserLog "/x"\n' in whole.transaction()
    assert whole.skipped == {"2.0": "it has no log"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("A", text) for text in ("1\n102 2.0", '"a\rb"', '"\0"', "", '"a\\"', '"\udcff"', CLAIM)),
        *((name, "1") for name in ("A 1\n102 2.0\n103 1.0 B", "A\n", "", "owner", "JobStatus")),
        *(("A", text) for text in ("010", "0x1F", '"a" "b"', "1 + 007")),  # new syntax only
        *(("ClaimId", "1"), ("Note", "1"), ("A", "1 +"), ("A", "1) + (2")),
    ],
)
def test_values_that_could_harm_the_queue_or_show_a_secret_are_refused(path, name, text):
    with pytest.raises(InvalidValueError) as raised:
        trio.run(plans.edit, read(path).mirror.jobs(), {name: text})
    assert KEY not in str(raised.value)


def test_the_dry_run_of_an_undo_shows_what_jobs_will_inherit(path, capfd):
    queue = read(path)
    backup = queue.apply(plans.redirect_log(queue.mirror, queue.mirror.jobs(), "/x"), Unguarded())
    queue = read(path)
    plan = trio.run(undoing.reverse, undoing.load(backup), queue.mirror, queue.parser.sequence)
    _show(plan, queue, as_json=False)
    assert '1.0, 1.1, 1.2, 1  UserLog: "/x" -> "/home/kim/k.log"' in capfd.readouterr().out


def test_jobs_have_to_be_named_and_to_exist(path):
    with pytest.raises(InvalidValueError, match="name the jobs"):
        hold(path)
    with pytest.raises(FailedError, match=r"no job 1\.7"):
        hold(path, "1.0", "1.7")
    with pytest.raises(InvalidValueError, match="names no attribute"):
        trio.run(plans.select, read(path).mirror, (), "1.0")
    append(path, "what\n")
    with pytest.raises(FailedError, match="damaged at line"):
        hold(path, "1")


def test_a_kill_at_any_write_leaves_the_old_queue_or_the_new_with_its_backup(path):
    append(path, TORN)
    left = crashes(path)
    old, new = (QUEUE + TORN).encode(), path.read_bytes()
    assert len(left) > 20
    assert {each.read_bytes() for each in left} == {old, new}
    for each in left:
        if each.read_bytes() == new:
            (record,) = each.parent.glob("*.undo")
            assert record.with_suffix("").read_bytes() == old
            assert undo(each, str(record)) == {}
        hold(each, "1")
        assert statuses(each) == ["held", "held", "completed", "idle"]
        assert not list(each.parent.glob(".*"))


def test_a_failure_of_any_write_is_reported_as_what_it_is(path):
    def fail():
        raise OSError(28, "No space left on device")

    outcomes = set()
    for step in itertools.count():
        for each in path.parent.iterdir():
            each.unlink()
        path.write_text(QUEUE)
        try:
            if not interrupted(path, step, fail):
                break
            assert statuses(path)[0] == "held"
        except FailedError:
            outcomes.add("failed")
            assert (path.read_text(), list(path.parent.iterdir())) == (QUEUE, [path])
        except OutcomeUnknownError:
            outcomes.add("unknown")
            assert statuses(path)[0] == "held"
    assert outcomes == {"failed", "unknown"}


def test_a_writer_is_noticed_before_and_during_the_repair(path):
    with path.open("a"), pytest.raises(FailedError, match=f"process {os.getpid()} has"):
        hold(path, "1")

    def start_a_schedd():
        with pytest.raises(BlockingIOError):  # without O_NONBLOCK it would wait for us
            os.open(path, os.O_RDWR | os.O_NONBLOCK)

    with pytest.raises(FailedError, match="a schedd is opening"):
        hold(path, "1", guard=Unguarded(start_a_schedd))
    with pytest.raises(FailedError, match="another repair"):
        hold(path, "1", guard=Unguarded(lambda: hold(path, "2")))
    assert (path.read_text(), list(path.parent.iterdir())) == (QUEUE, [path])

    queue = read(path)
    append(path, change("2.0", JobStatus=2))
    with pytest.raises(FailedError, match="changed since the dry run"):
        queue.apply(plans.hold(queue.mirror.jobs(), "why", 99), Unguarded())
