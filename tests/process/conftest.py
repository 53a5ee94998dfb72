import contextlib
import subprocess
import sys

import pytest
import trio
import trio.testing

from staysail_plugins.process import ProcessPlugin
from support.waiting import PATIENCE


class Scene:
    """Real processes, and the plugin watching them on the test's loop."""

    def __init__(self, agent):
        self.agent = agent
        self.processes = []

    def start(self, *argv, **options):
        self.processes.append(subprocess.Popen(argv or ["sleep", "600"], **options))
        return self.processes[-1]

    def python(self, code, *arguments):
        return self.start(sys.executable, "-Sc", code, *map(str, arguments))

    @contextlib.asynccontextmanager
    async def watching(self, *others, **daemon):
        quick = {"name": "d", "interval": 0.05, "start_grace": 0.001, "down_after": 0.001}
        plugin = ProcessPlugin({"daemon": [quick | each for each in (daemon, *others)]})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(plugin.run, self.agent)
            await trio.testing.wait_all_tasks_blocked()
            yield
            nursery.cancel_scope.cancel()

    async def until(self, condition):
        with trio.fail_after(PATIENCE):
            while not (result := condition()):
                await trio.sleep(0.02)
        return result

    async def daemon(self, name="d", **wanted):
        def matching():
            (record,) = self.agent.get("process.daemon", key={"name": name})
            return wanted.items() <= record.values.items() and record.values

        return await self.until(matching)

    def findings(self, code="stuck-daemon", subject="d"):
        found = [record.values for record in self.agent.get("staysail.finding")]
        return [each for each in found if (each["code"], each["subject"]) == (code, subject)]

    async def finding(self, code="stuck-daemon", subject="d", saying=""):
        def matching():
            return [each for each in self.findings(code, subject) if saying in str(each)]

        return (await self.until(matching))[0]

    def events(self, schema):
        return [record.values for record in self.agent.events(schema)]


@pytest.fixture
def scene(staysail_agent):
    made = Scene(staysail_agent)
    yield made
    for process in made.processes:
        process.kill()
        process.wait()
    assert staysail_agent.losses == {}
