"""Groups jobs into submissions, when somebody asks."""

import hashlib
import re
from bisect import bisect_right

import trio

from .ads import JobAd
from .mirror import Mirror


class Submissions:
    """A submission's position is its cluster's number, or else a hash of its name. That keeps
    pages in step while its jobs come and go.
    """

    def __init__(self, mirror: Mirror, schedd: str) -> None:
        self._mirror, self._schedd = mirror, schedd
        self._default = re.compile(re.escape(schedd) + r"#([1-9][0-9]{0,8})")
        self._members: dict[int, list[int]] = {}
        self._order: list[int] = []
        self._built: int | None = None
        self._building = trio.Lock()

    def name_of(self, job: JobAd) -> str:
        label = self._mirror.table.label(job)
        return label if isinstance(label, str) else f"{self._schedd}#{label}"

    def position_of(self, label: str | int) -> int:
        if isinstance(label, int):
            return label
        if default := self._default.fullmatch(label):
            return int(default[1])
        digest = hashlib.blake2b(label.encode(errors="backslashreplace"), digest_size=7).digest()
        return 1 << 56 | int.from_bytes(digest)

    async def refresh(self) -> None:
        async with self._building:
            table = self._mirror.table
            if self._built == (membership := table.membership):
                return
            members: dict[int, list[int]] = {}
            last, position = None, 0
            for count, job in enumerate(self._mirror.jobs()):
                if (label := table.label(job)) != last:
                    last, position = label, self.position_of(label)
                members.setdefault(position, []).append(job.number)
                if count % 2000 == 0:
                    await trio.lowlevel.checkpoint()
            self._members, self._order, self._built = members, sorted(members), membership

    def positions(self, after: int) -> list[int]:
        return self._order[bisect_right(self._order, after) :]

    def numbers(self, position: int) -> list[int]:
        """The numbers of a submission's jobs at the last refresh, ascending."""
        return self._members.get(position, [])
