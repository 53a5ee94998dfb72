"""A sidecar delivers what dead processes left, and leaves it for their restart too."""

import subprocess
import sys

import trio

from staysail._journal.formats import write_label
from staysail._sidecar.relay import Relay
from support.acme import Tick
from support.daemons import NO_BROKER, Daemon
from support.sidecars import Sidecar
from support.waiting import PATIENCE, eventually, take

TICKS = "for n in range({}, {}): agent.emit(Tick(n=n))"


def relaying(sidecar, *folders):
    """A function that makes one pass, and sends what it finds."""
    relay = Relay(sidecar, list(map(str, folders)))

    def look():
        trio.run(relay.look_now)
        assert sidecar.flush(PATIENCE)

    return look


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_crashed_daemons_events_arrive_once_whoever_sends_them(hub_site, tmp_path):
    theirs, sidecar = tmp_path / "theirs", hub_site.agent("side")
    with Daemon(state_dir=theirs) as daemon:
        daemon.do(TICKS.format(0, 500))
    with Daemon(state_dir=theirs) as daemon:
        daemon.end(TICKS.format(500, 1000) + "\nos.kill(os.getpid(), 9)")
    before = contents(theirs)

    with hub_site.console().events(schema="acme.*", from_start=True) as events:
        relaying(sidecar, theirs)()
        relayed = take(events, 1000)
        assert [event.values["n"] for event in relayed] == list(range(1000))
        assert {(event.agent, event.relay) for event in relayed} == {("worker", "side")}
        assert contents(theirs).items() >= before.items()

        restarted = hub_site.agent(state_dir=theirs)
        restarted.emit(Tick(n=1000))
        assert restarted.name == "worker"
        (after,) = take(events, 1)
        assert (after.values["n"], after.relay) == (1000, "")


def test_a_live_daemon_is_left_alone(hub_site, tmp_path):
    sidecar = hub_site.agent("side")
    look = relaying(sidecar, tmp_path)
    with Daemon(state_dir=tmp_path) as daemon:
        daemon.do(TICKS.format(0, 5))
        look()
        assert len(sidecar._run.service.journal.holdings.heads()) == 1
        daemon.end()
    look()
    with hub_site.console().events(from_start=True) as events:
        assert [event.values["n"] for event in take(events, 5)] == list(range(5))


def test_events_from_exit_handlers_are_relayed_and_a_restarted_sidecar_keeps_them(
    hub_site, tmp_path
):
    late = "import atexit; atexit.register(lambda: agent.emit(Tick(n=1)))"
    with Daemon(state_dir=tmp_path, before=late) as daemon:
        daemon.end("agent.emit(Tick(n=0)); sys.exit()")
    with hub_site.agent("side") as sidecar:
        # One pass can meet the ring while the sidecar's own sweep is moving it.
        holdings, look = sidecar._run.service.journal.holdings, relaying(sidecar, tmp_path)
        eventually(lambda: look() or sum(a.last for a in holdings._streams.values()) == 2)
    again = hub_site.agent("side")
    holdings = again._run.service.journal.holdings
    assert holdings.get(holdings.own.previous).agent == "side"
    with hub_site.console().events(from_start=True) as events:
        assert [(e.agent, e.values["n"]) for e in take(events, 2)] == [("worker", 0), ("worker", 1)]


def test_a_journal_speaks_only_under_its_folders_name(hub_site, tmp_path):
    with Daemon(state_dir=tmp_path, name="payroll") as daemon:
        daemon.end("agent.emit(Tick(n=0)); sys.exit()")
    (tmp_path / "payroll").rename(tmp_path / "guest")
    relaying(hub_site.agent("side"), tmp_path)()
    with hub_site.console().events(from_start=True) as events:
        assert take(events, 1)[0].agent == "guest"


def test_a_folder_that_cannot_be_relayed_is_a_finding_until_it_can(hub_site, tmp_path):
    with Daemon(state_dir=tmp_path) as daemon:
        daemon.end()
    (about,) = tmp_path.glob("worker/1/*/about")
    about.write_bytes(write_label("about", {}, version=99))
    sidecar, console = hub_site.agent("side"), hub_site.console()
    look = relaying(sidecar, tmp_path, tmp_path / "not made yet")
    look()
    (found,) = console.get("staysail.finding").items
    assert found.values["code"] == "failed-relay"
    assert "from a newer release" in found.values["summary"]
    about.unlink()
    look()
    assert console.get("staysail.finding").items == []


def test_folders_can_be_added_and_dropped_while_it_runs(hub_site, tmp_path):
    (plain := tmp_path / "no folder").touch()
    relay, console = Relay(hub_site.agent("side"), []), hub_site.console()

    def await_findings(count):
        eventually(lambda: len(console.get("staysail.finding").items) == count)

    async def change():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.keep_looking)
            for folders in ([], [str(plain)], []):
                relay.watch(folders)
                await trio.to_thread.run_sync(await_findings, len(folders))
            nursery.cancel_scope.cancel()

    trio.run(change)


CRASH = f"""
import os, sys, staysail
class Crashing(staysail.Event, schema="acme.crashing"): ...
staysail.start("{NO_BROKER}", name=sys.argv[1], state_dir=sys.argv[2]).emit(Crashing())
os.kill(os.getpid(), 9)
"""


def test_a_running_sidecar_relays_a_neighbour_and_at_its_end_its_own_command(hub_site, tmp_path):
    crash, theirs = [sys.executable, "-c", CRASH], tmp_path / "theirs"
    command = "sh", "-c", 'read _; exec "$@"', "-", *crash, "own", theirs
    side = Sidecar(hub_site, *command, env={"STAYSAIL_RELAY": str(theirs)}, stdin=subprocess.PIPE)

    with hub_site.console().events(schema="acme.*", from_start=True) as events:
        subprocess.run([*crash, "neighbour", theirs], capture_output=True)
        (first,) = take(events, 1)
        side.process.stdin.close()
        assert side.status == 128 + 9
        side.revive()  # which relays nothing itself
        (second,) = take(events, 1)

    assert [(e.agent, e.relay) for e in (first, second)] == [("neighbour", "side"), ("own", "side")]
