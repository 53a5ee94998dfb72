"""Lets any number of pages wait for news, at no cost while there is none."""

import trio


class Changes:
    def __init__(self) -> None:
        self.version = 0
        self._waiting = trio.lowlevel.ParkingLot()

    def note(self) -> None:
        self.version += 1
        self._waiting.unpark_all()

    async def wait(self, version: int) -> None:
        """Return as soon as the version is another."""
        await trio.lowlevel.checkpoint()
        while self.version == version:
            await self._waiting.park()
