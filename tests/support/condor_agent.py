"""The condor plugin in an agent on the hub, as an operator sees it."""

import pytest

import staysail
from support.condor_pool import USER
from support.waiting import PATIENCE, eventually


class Operator:
    """Waits until the plugin knows the pool's daemons. Classes are named without ``condor.``."""

    def __init__(
        self, site, pool, name="condor", kinds=("scheduler", "negotiator"), options=(), **settings
    ):
        # Far longer than any real wait, so that a loaded machine makes no outcome unknown.
        usual = {"interval": 0.5, "users": [USER], "timeout": PATIENCE}
        settings = usual | {"config": str(pool.config_file)} | settings
        self.name, self.agent = (
            name,
            site.agent(name, plugins={"condor": settings}, **dict(options)),
        )
        self.console = site.console()
        for kind in kinds:
            eventually(lambda kind=kind: any(each["last_heard_from"] for each in self.get(kind)))

    def get(self, kind):
        found = self.console.get(f"condor.{kind}", agent=self.name, timeout=PATIENCE)
        return [dict(record.values) for record in found.items]

    def one(self, kind):
        (found,) = self.get(kind)
        return found

    def call(self, kind, method, /, **arguments):
        return self.console.call(
            self.name, f"condor.{kind}", method, arguments, timeout=2 * PATIENCE
        )

    def refused(self, code, kind, method, /, **arguments):
        """Assert that a call fails with that code, and return the message."""
        with pytest.raises(staysail.FailedError) as raised:
            self.call(kind, method, **arguments)
        assert raised.value.code == code, (arguments, raised.value)
        return str(raised.value)

    def await_job(self, job):
        """Until the mirror has it."""
        eventually(lambda: self.console.get("condor.job", agent=self.name, key={"id": job}).items)
