"""Lets any number of pages wait for news, at no cost while there is none."""

import trio

from .records import Topic


class Changes:
    def __init__(self) -> None:
        self._latest = 0
        self._by_topic: dict[Topic, int] = {"fleet": 0, "objects": 0, "events": 0}
        self._waiting = trio.lowlevel.ParkingLot()

    def note(self, topic: Topic) -> None:
        self._latest = self._by_topic[topic] = self._latest + 1
        self._waiting.unpark_all()

    def version(self, *topics: Topic) -> int:
        """A number that grows when one of the topics changes; with none given, when any does."""
        return max((self._by_topic[topic] for topic in topics), default=self._latest)

    async def wait(self, version: int, *topics: Topic) -> int:
        """Return the version as soon as it differs. Changes that come together count once."""
        await trio.lowlevel.checkpoint()
        while self.version(*topics) == version:
            await self._waiting.park()
        return self.version(*topics)
