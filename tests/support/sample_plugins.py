"""Plugins that behave well and badly."""

import sys
import threading

import trio

import staysail

released = threading.Event()
stopped = threading.Event()


class Lamp(staysail.Managed, schema="acme.lamp"):
    colour: str = staysail.key()

    @staysail.method
    async def thread(self) -> str:
        return threading.current_thread().name


class Good(staysail.Plugin):
    def __init__(self, settings):
        self.colour = settings.get("colour", "red")
        if self.colour == "plaid":
            raise staysail.ConfigError("colour: plaid is not one")

    async def run(self, agent):
        agent.add(Lamp(colour=await self.offload(str.upper, self.colour)))
        try:
            await trio.sleep_forever()
        finally:
            stopped.set()


class Raises(staysail.Plugin):
    async def run(self, agent):
        agent.add(Lamp(colour="stale"))
        agent.raise_finding("dim-lamp", "it is dim")
        raise LookupError("no bulb")


class Exits(staysail.Plugin):
    def __init__(self, settings):
        raise SystemExit(3)

    async def run(self, agent):
        raise AssertionError


class ExitsAside(staysail.Plugin):
    async def run(self, agent):
        await self.offload(sys.exit, 4)


class Hangs(staysail.Plugin):
    async def run(self, agent):
        released.wait()
