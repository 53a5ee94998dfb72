"""Reading job_queue.log: records, secrets, constraints, and following the file."""

import contextlib
import os
import threading

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from staysail import FailedError
from staysail_plugins.condor.queue import DamageError, Mirror, Parser, constraints
from staysail_plugins.condor.queue.ads import value_of
from staysail_plugins.condor.queue.follower import Follower, absorb
from staysail_plugins.condor.queue.pages import ad_of
from staysail_plugins.condor.secrets import is_secret
from support.job_queue import (
    CLAIM,
    KEY,
    append,
    change,
    cluster,
    header,
    new,
    replace,
    transaction,
)
from support.waiting import PATIENCE


async def read(*pieces):
    mirror, parser = Mirror(), Parser()
    for piece in pieces:
        await absorb(parser, mirror.table, os.fsencode(piece))
    mirror.loaded = True
    return mirror, parser


def ads(mirror):
    return {job.id: ad_of(job) for job in mirror.jobs()}


def statuses(mirror):
    return {job.id: job.status.name for job in mirror.jobs()}


async def test_a_job_inherits_overrides_and_unsets_whatever_the_case():
    mirror, _ = await read(
        header() + cluster(7, 1, 5, Colour='"red"'),
        change("7.0", COLOUR='"blue"') + change("7.1", colour='"green"') + "104 7.1 CoLoUr\n",
        change("07.-1", Late=1) + change("9.9", JobStatus=1),
    )
    shared = {"ClusterId": 7, "Owner": "kim", "Cmd": "/bin/sleep", "QDate": 1798189204, "Late": 1}
    assert ads(mirror) == {
        "7.0": shared | {"COLOUR": "blue", "ProcId": 0, "JobStatus": 1},
        "7.1": shared | {"Colour": "red", "ProcId": 1, "JobStatus": 5},
    }


@pytest.mark.parametrize("job", ["1.0", "1.2000000000"])
async def test_totals_and_events_follow_a_status_that_is_inherited(job):
    mirror, _ = await read(new("01.-1", JobStatus=1), new(job), new("1.1", JobStatus=2))
    listener = Following("")
    await absorb(Parser(), mirror.table, change("01.-1", JobStatus=5).encode(), listener)
    assert {k: v for k, v in mirror.totals().items() if v} == {"held": 1, "running": 1}
    assert listener.told == [f"{job} idle>held"]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.sampled_from(["A", "B", "c"]), st.integers(0, 2))))
def test_ads_that_share_their_storage_keep_their_own_values(given):
    mirror, _ = trio.run(read, *(new(f"1.{n}", **ad) for n, ad in enumerate(given)))
    assert list(ads(mirror).values()) == given


STEPS = [
    header(),
    transaction(cluster(1, 1, 1)),
    transaction(change("1.0", JobStatus=2, Note='"é"'), change("1.1", JobStatus=5)),
    change("1.1", JobStatus=1),
    transaction("102 1.0\n", "104 1.1 ProcId\n", cluster(2, 5)),
]


async def test_a_file_that_is_cut_anywhere_gives_its_whole_transactions():
    text, whole = "".join(STEPS[1:]).encode(), [b""]
    for step in STEPS[1:]:
        whole.append(whole[-1] + step.encode())
    expected = {len(part): ads((await read(part))[0]) for part in whole}
    assert len({str(each) for each in expected.values()}) == len(whole)
    for cut in range(len(text) + 1):
        mirror, parser = await read(text[:cut])
        end = max(length for length in expected if length <= cut)
        assert (ads(mirror), parser.offset, parser.torn) == (expected[end], end, end < cut)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, len("".join(STEPS)))))
def test_the_size_of_the_pieces_makes_no_difference(cuts):
    text, cuts = "".join(STEPS).encode(), sorted(cuts)
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    mirror, parser = trio.run(read, *pieces)
    assert ads(mirror) == ads(trio.run(read, text)[0])
    assert (parser.offset, statuses(mirror)) == (len(text), {"1.1": "idle", "2.0": "held"})


async def test_old_and_new_forms_of_record_are_read():
    mirror, parser = await read(
        b"\xef\xbb\xbf107 4 CreationTimestamp 99\r\n101 0.2 Owner (empty)\n105\r\n101 01.-1\n"
        b'101 1.0 Job\n103 1.0 Cmd "caf\xe9"\r\n\n101 1.-100 JobSet\n106 #a comment\n106\n'
    )
    assert (ads(mirror), parser.sequence) == ({"1.0": {"Cmd": "caf\udce9"}}, 4)


@pytest.mark.parametrize(
    "bad", ["rubbish", "103 1.0 Name", "103 x.y A 1", "102", "108 1.0", "107 x", "103 1.0 A \0"]
)
async def test_damage_is_named_by_line_unless_it_is_in_a_torn_tail(bad):
    for text in (f"{bad}\n", transaction(f"{bad}\n")):
        with pytest.raises(DamageError) as error:
            await read(new("1.0", JobStatus=1), text)
        assert error.value.line == 3 + text.startswith("105")
    mirror, parser = await read(new("1.0", JobStatus=1), f"105\n102 1.0\n{bad}\n")
    assert (statuses(mirror), parser.torn) == ({"1.0": "idle"}, True)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("-3", -3), ("1.5E+00", 1.5), ("TRUE", True), ("undefined", None), ('""', "")],
        *[(r'"C:\dir\"', "C:\\dir\\"), (r'"a \"b\""', 'a "b"'), ('"12"', "12")],
        *((text, text) for text in ('"a" + "b"', "1e999", "9" * 5000, "error", "{ 1,2 }", "1_0")),
    ],
    ids=lambda each: str(each)[:12],
)
def test_literals_are_values_and_other_expressions_are_text(text, value):
    assert (value_of(text), type(value_of(text))) == (value, type(value))


def test_secrets_are_known_by_name():
    secret = """Capability ChildClaimIds claimid ClaimIdList CLAIMIDS TransferKey _condor_privX Env
        ENVIRONMENT MATCH_ClaimId MachineAttrCapability0 SUBMIT_Environment SecSessionKey"""
    harmless = "Owner GPUs_Capability CUDACapability EnvDelim Cmd AuthTokenSubject ClaimType"
    assert [name for name in secret.split() if not is_secret(name)] == []
    assert [name for name in harmless.split() if is_secret(name)] == []


async def test_a_secret_is_neither_shown_nor_open_to_guessing():
    hidden = {"claimID": CLAIM, "Environment": f'"K={KEY}"', "Copy": CLAIM}
    hidden |= {"Nested": f'[ A = 1; TransferKey = "{KEY}" ]', "Told": f'"SessionKey:a#b#[x]{KEY}"'}
    mirror, _ = await read(cluster(1, 2, **hidden), new("1.-2", Anything=f'"{KEY}"'))
    assert list(ads(mirror)) == ["1.0"] and KEY[:8] not in str(ads(mirror))
    probes = ("ClaimId", "Environment", "Copy", "Nested.TransferKey", 'eval("ClaimId")')
    assert await mirror.select(" || ".join(f'regexp("{KEY[:4]}", {p})' for p in probes)) == []


async def test_constraints_reach_through_attributes_and_page():
    text = cluster(1, 1, 5, 1, 5, Big="Double > 2", Double="ProcId * 2", Path=r'"C:\n"', Bad="1 +")
    mirror, _ = await read(text, cluster(10, 5))

    async def ids(constraint, **options):
        return [job.id for job in await mirror.select(constraint, **options)]

    assert await ids(r'big && MY.jobstatus == 5 && Path == "C:\n" && isError(Bad)') == ["1.3"]
    assert await ids('eval(strcat("Proc", "Id")) && QDate != CurrentTime') == ["1.1", "1.2", "1.3"]
    assert await ids("JobStatus == 5", after="1.1", limit=1) == ["1.3"]
    assert await ids("", after="1.2") == ["1.3", "10.0"]


_DOUBLING = "; ".join(f"a{n + 1} = a{n} + a{n}" for n in range(60))


@pytest.mark.parametrize(
    ("constraint", "code"),
    [
        ("true) || (false", "bad-constraint"),
        ("true; a = 1", "bad-constraint"),
        ("1" * 70_000, "bad-constraint"),
        (f"[a0 = 1; {_DOUBLING}].a60 > 0", "costly-constraint"),
    ],
    ids=["brackets", "statement", "long", "endless"],
)
async def test_a_bad_or_endless_constraint_is_refused(constraint, code, monkeypatch):
    if code == "costly-constraint":
        monkeypatch.setattr(constraints, "BATCH_SECONDS", 0.3)
    mirror, _ = await read(cluster(1, 1))
    with pytest.raises(FailedError) as error:
        await mirror.select(constraint)
    assert error.value.code == code


class Following:
    """A follower whose disk can be made to hang, and what it has told."""

    def __init__(self, path):
        self.mirror, self.told, self.disk = Mirror(), [], threading.Event()
        self.follower = Follower(self.mirror, self.offload, str(path), self, 0.02)
        self.disk.set()

    async def offload(self, function, *arguments):
        await trio.to_thread.run_sync(self.disk.wait, abandon_on_cancel=True)
        return function(*arguments)

    async def changed(self, changes, inferred=False):
        for job, *both in changes:
            before, after = (status.name if status else "" for status in both)
            self.told.append(f"{job.id} {before}>{after}{'?' * inferred}")

    def missed(self, cause):
        self.told.append("missed")

    def level(self):
        pass

    def failed(self, error):
        if self.told[-1:] != [text := getattr(error, "line", "unreadable")]:
            self.told.append(text)

    async def tells(self, *expected):
        with trio.move_on_after(PATIENCE):
            while len(self.told) < len(expected):
                await trio.sleep(0.005)
        assert self.told == list(expected)
        self.told.clear()


@contextlib.asynccontextmanager
async def following(path, text):
    path.write_text(text)
    made = Following(path)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(made.follower.run)
        await made.tells("missed")
        try:
            yield made
        finally:
            made.disk.set()
        nursery.cancel_scope.cancel()


async def test_every_step_is_told_even_if_all_fall_between_two_looks(tmp_path):
    async with following(path := tmp_path / "log", header() + cluster(1, 1)) as it:
        steps = transaction(change("1.0", JobStatus=2)) + change("1.0", JobStatus=4) + "102 1.0\n"
        append(path, steps + transaction(cluster(2, 5)) + "105\n102 2.0\n")
        await it.tells("1.0 idle>running", "1.0 running>completed", "1.0 completed>", "2.0 >held")
        assert statuses(it.mirror) == {"2.0": "held"}
        append(path, "106\n")
        await it.tells("2.0 held>")


async def test_compaction_tells_the_old_files_end_and_then_only_true_changes(tmp_path):
    async with following(path := tmp_path / "log", header() + cluster(1, 1, 1, 1)) as it:
        unchanged = it.mirror.job("1.2").own
        append(path, transaction(change("1.0", JobStatus=2)) + "105\n102 1.2\n")
        replace(path, header(2) + cluster(1, 2, 5, 1))
        await it.tells("1.0 idle>running", "1.1 idle>held?")
        assert it.mirror.job("1.2").own is unchanged
        replace(path, header(4) + cluster(1, 2, 5))
        await it.tells("missed", "1.2 idle>?")


async def test_a_file_that_is_written_over_is_read_again_even_if_it_grew(tmp_path):
    async with following(path := tmp_path / "log", header() + cluster(1, 1, 1)) as it:
        path.write_text(header() + cluster(1, 5, 1, 1))
        await it.tells("missed", "1.0 idle>held?", "1.2 >idle?")
        os.truncate(path, len(header() + cluster(1, 5)))
        await it.tells("missed", "1.1 idle>?", "1.2 idle>?")


async def test_the_last_good_state_outlives_damage_removal_and_a_hung_disk(tmp_path):
    async with following(path := tmp_path / "log", text := header() + cluster(1, 1)) as it:
        append(path, "rubbish\n102 1.0\n")
        await it.tells(text.count("\n") + 1)
        path.unlink()
        while it.told[-1:] != ["unreadable"]:
            await trio.sleep(0.005)
        it.disk.clear()
        while it.follower.waiting_since is None:
            await trio.sleep(0.005)
        assert [job.id for job in await it.mirror.select()] == ["1.0"]
        it.told.clear()
        replace(path, header(2) + cluster(1, 5))
        it.disk.set()
        await it.tells("missed", "1.0 idle>held?")


async def test_a_poke_is_quicker_than_the_poll(tmp_path):
    (path := tmp_path / "log").write_text(header())
    it = Following(path)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Follower(it.mirror, it.offload, str(path), it, 3600).run)
        await it.tells("missed")
        append(path, transaction(cluster(1, 1)))
        it.mirror.poke()
        await it.tells("1.0 >idle")
        nursery.cancel_scope.cancel()
