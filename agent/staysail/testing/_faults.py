"""What the proxy does to traffic, as data."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack


@dataclasses.dataclass(eq=False, frozen=True)
class Effect:
    refuse: bool = False
    hang_up: bool = False
    reset: bool = False
    drop: bool = False
    deaf: bool = False
    stall_at: float = math.inf
    bytes_per_second: float = math.inf
    latency: float = 0.0
    garbage: random.Random | None = None
    flapping: random.Random | None = None


def combine(effects: Iterable[Effect]) -> Effect:
    """Delays add up. Otherwise the worst wins."""
    active = list(effects)
    return Effect(
        refuse=any(effect.refuse for effect in active),
        hang_up=any(effect.hang_up for effect in active),
        reset=any(effect.reset for effect in active),
        drop=any(effect.drop for effect in active),
        deaf=any(effect.deaf for effect in active),
        stall_at=min((effect.stall_at for effect in active), default=math.inf),
        bytes_per_second=min((effect.bytes_per_second for effect in active), default=math.inf),
        latency=sum(effect.latency for effect in active),
        garbage=next((effect.garbage for effect in active if effect.garbage), None),
    )


class Fault:
    """In force from the start of a ``with`` or ``async with`` block to its end."""

    def __init__(self, impose: Callable[[], AbstractContextManager[None]]) -> None:
        self._impose = impose
        self._blocks: list[ExitStack] = []

    def __enter__(self) -> None:
        block = ExitStack()
        block.enter_context(self._impose())
        self._blocks.append(block)

    def __exit__(self, *exc_info: object) -> None:
        self._blocks.pop().close()

    # Neither awaits, so they suit any event loop and a cancelled block still ends its fault.
    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()
