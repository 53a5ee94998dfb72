"""Jobs that have left the queue."""

import os

import pytest
import trio

from staysail import FailedError
from staysail_plugins.condor.queue import Files, JobServer, Mirror, Parser, history_files
from staysail_plugins.condor.queue.follower import absorb
from staysail_plugins.condor.queue.objects import Lookups
from support.job_queue import CLAIM, KEY, append, cluster, header
from support.waiting import PATIENCE

CREATED = 1798189203


def record(id, **attributes):
    number, proc = id.split(".")
    ad = {"Owner": '"kim"', "ClusterId": number, "ProcId": proc, "JobStatus": 4, "QDate": CREATED}
    lines = "".join(f"{name} = {text}\n" for name, text in (ad | attributes).items())
    return f'{lines}*** Offset = 0 ClusterId = {number} ProcId = {proc} Owner = "kim" Date = 0\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history"


async def serve(path, queue="", seconds=PATIENCE, run=trio.to_thread.run_sync):
    mirror, parser = Mirror(), Parser()
    await absorb(parser, mirror.table, (header() + queue).encode())
    mirror.loaded, mirror.created = True, parser.created
    return JobServer(mirror, Files(str(path), run, seconds), name="schedd")


async def submission(server, name):
    lookups = Lookups(server._mirror, server._history, "schedd")
    return next((made for _, made in await lookups.submissions({"name": name}, 0, 1)), None)


async def summaries(server, name):
    found, after = [], ""
    while after is not None:
        page = await (await submission(server, name)).get_job_summaries(after=after, limit=2)
        assert page["incomplete"] is None
        found, after = found + [(job["id"], job["status"]) for job in page["jobs"]], page["next"]
    return found


async def refusal(server, id):
    with pytest.raises(FailedError) as raised:
        await server.get_job_ad(id)
    return raised.value


@pytest.mark.parametrize("piece", [1, 7, 200, 1 << 20])
async def test_an_id_means_the_latest_job_that_had_it(path, monkeypatch, piece):
    monkeypatch.setattr(history_files, "PIECE_BYTES", piece)
    path.with_suffix(".20260101T000000").write_text(record("1.0", N=1) + record("2.0", N=1))
    path.with_suffix(".20260102T000000").write_text(record("2.0", N=2) + record("3.0", N=2))
    path.with_suffix(".9.0").write_text(record("9.0"))
    path.write_text(record("3.0", N=0) + record("3.0", N=3) + record("4.0") + record("9.0")[:-1])
    server = await serve(path, cluster(4, 1, N=4))
    assert [(await server.get_job_ad(f"{n}.0"))["N"] for n in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert (await refusal(server, "9.0")).code == "no-such-job"


async def test_secrets_are_dropped_and_text_stays_text(path):
    banner = '*** Offset = 0 ClusterId = 2 ProcId = 0 Owner = "kim"'
    note = f"é\rOwner = 1\u2028{banner}"
    quoted = '"' + note.replace('"', '\\"') + '"'
    odd = record("1.0", Environment='"PW=hunter2"', ClaimId=CLAIM, Copy=CLAIM, Note=quoted)
    path.write_text(odd + record("3.0", Owner='"lee"') + record("4.0", ProcId=1))
    server = await serve(path)
    ad = await server.get_job_ad("1.0")
    assert (ad["Owner"], ad["Note"]) == ("kim", note)
    assert "Copy" in ad and KEY not in str(ad) and "hunter2" not in str(ad)
    for id in ("2.0", "3.0", "4.0", "4.1"):
        assert (await refusal(server, id)).code == "no-such-job"


async def test_a_submission_has_its_finished_jobs_and_none_of_an_earlier_queue(path):
    path.write_text(
        record("1.9", QDate=CREATED - 1)
        + record("7.0", QDate=CREATED - 1)
        + "".join(record(f"1.{n}") for n in (3, 6, 0, 5, 1, 2, 7, 8))
        + record("3.0", DAGManJobId=2, JobStatus=3)
        + record("2.0", Submission='"sweep"')
    )
    server = await serve(path, cluster(1, *[5] * 5) + "102 1.0\n102 1.2\n102 1.3\n")
    wanted = [(f"1.{n}", "held" if n in (1, 4) else "completed") for n in range(9)]
    assert await summaries(server, "schedd#1") == wanted
    assert await summaries(server, "sweep") == [("2.0", "completed"), ("3.0", "removed")]
    assert await submission(server, "schedd#7") is None


async def test_a_search_that_reaches_its_bytes_says_so(path, monkeypatch):
    path.write_text("".join(record(f"1.{n}") for n in range(9)))
    monkeypatch.setattr(history_files, "MAX_BYTES", len(record("1.0")) * 5 // 2)
    server = await serve(path)
    assert (await server.get_job_ad("1.7"))["ProcId"] == 7
    error = await refusal(server, "1.6")
    assert error.code == "history-incomplete" and "MiB" in str(error)
    page = await (await submission(server, "schedd#1")).get_job_summaries()
    assert [job["id"] for job in page["jobs"]] == ["1.7", "1.8"] and "MiB" in page["incomplete"]


async def test_a_huge_ad_hides_no_other(path, monkeypatch):
    monkeypatch.setattr(history_files, "PIECE_BYTES", 100)
    monkeypatch.setattr(history_files, "MAX_AD_BYTES", 1000)
    path.write_text(record("1.0"))
    append(path, record("2.0", Large="9" * 5000))
    server = await serve(path)
    assert (await server.get_job_ad("1.0"))["ClusterId"] == 1
    assert "passed over" in str(await refusal(server, "2.0"))


async def test_a_slow_or_hung_disk_is_not_taken_for_an_empty_history(path, autojump_clock):
    async def at_once(work):
        return work()

    path.write_text(record("1.0"))
    for seconds, run in ((0, at_once), (4, lambda _: trio.sleep_forever())):
        error = await refusal(await serve(path, seconds=seconds, run=run), "1.0")
        assert error.code == "history-incomplete" and f"limit of {seconds} s" in str(error)


async def test_no_history_is_no_fault_but_an_unreadable_one_is(path):
    server = await serve(path)
    assert (await refusal(server, "1.0")).code == "no-such-job"
    os.mkfifo(path)
    assert "Not a regular file" in str(await refusal(server, "1.0"))
