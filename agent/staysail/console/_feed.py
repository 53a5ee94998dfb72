"""The common shape of things that a console follows: tasks on its loop, and a reader anywhere."""

import abc
from typing import Generic, TypeVar

import trio

from .._bell import Bell

T = TypeVar("T")


class Feed(abc.ABC, Generic[T]):
    """``take`` belongs to the reader's thread, and everything else to the console's loop.

    Waiting and taking are separate steps, so a reader that is cancelled never loses an item.
    """

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.started = trio.Event()
        self.ended = trio.Event()
        self.error: Exception | None = None
        self._news = Bell()

    @abc.abstractmethod
    async def follow(self) -> None:
        """Run until cancelled. Set ``started`` once nothing more can be missed."""

    @abc.abstractmethod
    def take(self) -> T | None:
        """The next item, if there is one."""

    async def finish(self) -> None:
        """Called after ``follow`` has ended."""

    def commit(self) -> None:
        """The reader has dealt with everything that it took."""

    async def run(self) -> None:
        try:
            with self.scope:
                await self.follow()
        except Exception as error:
            self.error = error
        finally:
            with trio.move_on_after(5, shield=True):
                try:
                    await self.finish()
                except Exception as error:
                    self.error = self.error or error
            self.started.set()
            self.ended.set()
            self._news.ring()

    async def wait(self) -> bool:
        """Returns when ``take`` may have something. False if the feed has ended."""
        if not self.ended.is_set():
            await self._news.wait()
        return not self.ended.is_set()
