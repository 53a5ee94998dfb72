"""How one task tells another that there is work."""

import trio


class Bell:
    """An event that can ring again. ``wait`` returns if it has rung since the last ``wait``."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def ring(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()
        self._event = trio.Event()
