"""The reader of the rings, against writers that do anything."""

import fcntl
import os

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from staysail_plugins.condor.hook import (
    AdUpdated,
    Lifecycle,
    Overflowed,
    QueueChanged,
    Refused,
    follow,
)
from staysail_plugins.condor.hook.compiler import build_id
from staysail_plugins.condor.hook.records import AD, QUEUE, RECORD, STARTED, STOPPED, Decoder
from staysail_plugins.condor.hook.rings import ring_path


def record(number, kind, command=0, *, pid=7, build=None):
    return RECORD.pack(build or build_id(), number, pid, kind, command)


def life(state, pid=7):
    return Lifecycle("schedd", state, pid)


@pytest.fixture
def decoder():
    made = Decoder("schedd", build_id())
    assert made.feed(record(1, STARTED)) == [life("started")]
    return made


def test_a_burst_is_one_change_of_each_sort(decoder):
    burst = b"".join(record(n, *((QUEUE,), (AD, 11), (AD, 999))[n % 3]) for n in range(2, 999))
    assert decoder.feed(burst) == [QueueChanged(), AdUpdated("schedd", "Submitter")]


def test_a_gap_in_the_numbers_is_an_overflow_and_their_wrapping_is_not(decoder):
    assert decoder.feed(record(2**32 - 1, QUEUE)) == [Overflowed("schedd"), QueueChanged()]
    assert decoder.feed(record(0, QUEUE)) == [QueueChanged()]


def test_an_end_is_a_death_only_when_a_goodbye_could_not_have_been_lost(decoder):
    assert decoder.feed(record(1, STARTED, pid=8)) == [life("died"), life("started", 8)]
    assert decoder.feed(record(2, QUEUE, pid=8), full=True)[0] == Overflowed("schedd")
    assert decoder.end() == [life("gone", 8)]
    changes = decoder.feed(record(50, STOPPED, pid=9))
    assert changes == [life("found", 9), life("stopped", 9), Overflowed("schedd")]
    assert decoder.end() == []


def test_a_daemon_that_comes_back_with_the_same_pid_is_pushing(decoder):
    data = record(1, STARTED) * 2
    assert decoder.feed(data) == [life("died"), life("started")] * 2


small = st.integers(0, 5)
plausible = st.lists(st.builds(record, small, small, small, pid=st.integers(-1, 3))).map(b"".join)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(plausible | st.binary()))
def test_no_content_breaks_the_decoder_or_floods_its_caller(reads):
    decoder = Decoder("schedd", build_id())
    for data in reads:
        assert len(decoder.feed(data * 50)) < 32


@pytest.fixture
async def changes(nursery, tmp_path):
    send, receive = trio.open_memory_channel(100)
    nursery.start_soon(follow, tmp_path, send.send_nowait)
    return receive


def make_ring(folder):
    os.mkfifo(path := ring_path(folder, "schedd"), 0o600)
    return open(path, "r+b", buffering=0)


async def test_another_build_is_refused_once_and_its_successor_is_read(
    tmp_path, changes, autojump_clock
):
    with make_ring(tmp_path) as ring:
        ring.write(record(1, STARTED, build=build_id() ^ 1))
        assert "build-plugin" in (await changes.receive()).reason
        ring.write(record(2, QUEUE, build=build_id() ^ 1))
        await trio.sleep(5)
    ring_path(tmp_path, "schedd").unlink()
    with make_ring(tmp_path) as ring:
        ring.write(record(1, STARTED))
        assert await changes.receive() == life("started")
    assert await changes.receive() == life("died")


async def test_a_full_ring_is_an_overflow_though_no_gap_shows(tmp_path, changes, autojump_clock):
    with make_ring(tmp_path) as ring:
        count = fcntl.fcntl(ring, fcntl.F_GETPIPE_SZ) // RECORD.size
        ring.write(b"".join(record(number + 1, QUEUE) for number in range(count)))
        assert [await changes.receive() for _ in range(2)] == [life("found"), Overflowed("schedd")]


@pytest.mark.parametrize("squatter", ["file", "link", "public"])
async def test_only_a_private_pipe_is_opened(tmp_path, changes, autojump_clock, squatter):
    path = ring_path(tmp_path, "schedd")
    if squatter == "file":
        path.touch(0o600)
    elif squatter == "link":
        os.mkfifo(tmp_path / "other", 0o600)
        path.symlink_to("other")
    else:
        os.mkfifo(path)
        path.chmod(0o622)
    assert "not a private pipe" in (await changes.receive()).reason


async def test_a_second_sidecar_takes_nothing_from_the_first(
    tmp_path, changes, autojump_clock, nursery
):
    with make_ring(tmp_path) as ring:
        ring.write(record(1, STARTED))
        assert await changes.receive() == life("started")
        second = []
        nursery.start_soon(follow, tmp_path, second.append)
        await trio.sleep(5)
        ring.write(record(2, QUEUE))
        assert await changes.receive() == QueueChanged()
    reason = f"cannot read {ring_path(tmp_path, 'schedd')}: another sidecar is reading it"
    assert second == [Refused("schedd", reason)]
