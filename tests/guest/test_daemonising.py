"""A host that starts its agent first, and daemonises afterwards."""

import pytest

from support.waiting import PATIENCE, eventually

# The daemon fills the numbers that the agent had with files of its own, and checks them at the
# last moment at which it can run code.
DAEMONISE = """
import gc, signal
from staysail._hosting import succession
succession._SLOT_WAIT = succession._LEAVING = PATIENCE  # the machine may be loaded
class Idle(staysail.Plugin):
    async def run(self, agent):
        running.append(True)
running = []
agent = staysail.start(plugins=["__main__:Idle"])
eventually(lambda: running)
queue = agent.add(Queue(name="inbox"))
assert agent.emit(Tick(n=0)) and agent.flush(PATIENCE)
home, highest = os.getcwd(), max(descriptors())
if os.fork():
    LEAVE
os.setsid()
if os.fork():
    os._exit(0)
signal.alarm(100)
os.chdir("/")
os.closerange(0, 4096)
for number in range(max(highest + 1, 3)):
    name = "stderr" if number == 2 else f"reused{number}"
    assert os.open(f"{home}/{name}", os.O_RDWR | os.O_CREAT | os.O_APPEND) == number

class Check:
    def __init__(self):
        self.files = {n: f"{home}/reused{n}" for n in range(3, highest + 1)}
        self.calls = os.fstat, os.readlink, os.write
        self.facts = os.open(f"{home}/facts", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    def __del__(self):
        fstat, readlink, write = self.calls
        same = [readlink(f"/proc/self/fd/{n}") == path for n, path in self.files.items()]
        sizes = [fstat(n).st_size for n in self.files]
        write(self.facts, b'{"intact": %d}\\n' % (all(same) and not any(sizes)))
sys.check = Check()  # the interpreter clears this module last
gc.collect()
"""


@pytest.mark.usefixtures("each_python")
@pytest.mark.parametrize("leave", ["os._exit(0)", "time.sleep(0.2); sys.exit()"])
def test_the_daemon_takes_its_parents_place_and_keeps_its_own_descriptors(host, leave):
    host.spawn(
        "never_hurry()"
        + DAEMONISE.replace("LEAVE", leave)
        + "assert agent.emit(Tick(n=1)) and agent.flush(PATIENCE)\n"
        + "tell(name=agent.name)\n"
    )
    assert host.await_fact("intact")
    host.finish()  # with no crash logged
    assert host.told("name") == [host.name]

    assert [(tick.values["n"], tick.seq) for tick in host.events(2)] == [(0, 1), (1, 1)]


def test_an_event_before_the_descriptors_are_closed_is_kept_and_harms_none(host):
    program = DAEMONISE.replace("LEAVE", "os._exit(0)").replace(
        'os.chdir("/")',
        "succession._SETTLING, before = PATIENCE, descriptors()\n"
        "assert agent.emit(Tick(n=1))\n"
        "queue.handled.inc(); time.sleep(0.2); tell(same=descriptors() == before)\n"
        "reap(in_child(gc.collect))",
    )
    host.spawn(f"never_hurry(){program}assert agent.emit(Tick(n=2)) and agent.flush(PATIENCE)")
    assert host.await_fact("intact")
    host.finish()
    assert host.told("same") == [True]
    assert [tick.values["n"] for tick in host.events(3)] == [0, 1, 2]


def test_a_daemon_that_never_uses_the_agent_serves_its_objects_again(host):
    host.spawn(
        DAEMONISE.replace("LEAVE", "os._exit(0)")
        + "tell(pid=os.getpid())\n"
        + "eventually(lambda: queue.purges)\n"
    )
    pid = host.await_fact("pid")
    eventually(lambda: [a for a in host.console.agents(host.name) if a.pid == pid])
    host.console.call(host.name, "acme.queue", "purge", {"older_than": 1}, timeout=PATIENCE)
    assert host.await_fact("intact")
    host.finish()


def test_a_parent_that_dies_under_a_worker_is_still_reported(host):
    host.spawn("""
        agent = staysail.start()
        assert agent.flush(PATIENCE)
        parent = os.getpid()
        if os.fork():
            os._exit(1)
        eventually(lambda: os.getppid() != parent)
        assert agent.flush(PATIENCE)
    """)
    eventually(lambda: "ended without a goodbye" in host.stderr)
    host.finish(1, quiet=False)
