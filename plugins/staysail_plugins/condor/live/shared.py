"""What a schedd's host tells the others. All is made when it is asked for, and none broadcast."""

import hashlib
import time
from collections.abc import Callable
from typing import Any, NoReturn

import trio

import staysail

from ..queue import Mirror
from ..recovery.collisions import Use, uses

#: Their digests fit in one object.
MAX_PATHS = 100_000
DIGEST_BYTES = 8


class ScheddHost(staysail.Managed, schema="condor.schedd_host"):
    """A host that runs a schedd or stands by for one, as the sidecars of such hosts compare it."""

    name: str = staysail.key(doc="The schedd's.")
    pool: str
    host: str
    state: str = staysail.prop(doc="working, stuck, lost or absent")
    pid: int | None
    lock: str | None = staysail.prop(doc="The path of the high-availability lock.")
    lock_inode: int | None = staysail.prop(doc="Null unless somebody holds the lock.")
    paths_version: str = staysail.prop(doc="Changes with condor.output_digests. Empty for none.")
    paths_omitted: int = staysail.prop(
        doc="Uses of paths beyond the limit, which are not compared."
    )
    age: float = staysail.prop(unit="s", doc="Since the schedd and the lock were looked at.")


class OutputDigests(staysail.Managed, schema="condor.output_digests"):
    """The paths that a schedd's live jobs write."""

    version: str = staysail.key()
    digests: bytes = staysail.prop(doc="The 8-byte BLAKE2b of each path, joined.")


class OutputPath(staysail.Managed, schema="condor.output_path"):
    """A live job that writes a path. It is found by its digest only, and never listed."""

    digest: str = staysail.key(doc="In hexadecimal.")
    path: str
    kind: str = staysail.prop(doc="output, error or log")
    job: str
    owner: str


def digest_of(path: str) -> bytes:
    return hashlib.blake2b(
        path.encode(errors="backslashreplace"), digest_size=DIGEST_BYTES
    ).digest()


class Paths:
    """An index of the mirror, by the digests of the paths that live jobs write."""

    def __init__(self, mirror: Callable[[], Mirror | None]) -> None:
        self._mirror = mirror
        #: The number of the first job that writes each.
        self.jobs: dict[bytes, int] = {}
        self.version, self.omitted, self._joined = "", 0, b""

    async def run(self, interval: float) -> NoReturn:
        indexed = None
        while True:
            mirror, began = self._mirror(), time.thread_time()
            if mirror is None or mirror.problem:
                self.jobs, self.version, self.omitted, self._joined = {}, "", 0, b""
                indexed = None
            elif (state := (mirror.written, mirror.table.membership)) != indexed:
                indexed = state
                await self._index(mirror)
            # However large the queue, this takes no more than a tenth of a core.
            await trio.sleep(max(interval, 10 * (time.thread_time() - began)))

    async def _index(self, mirror: Mirror) -> None:
        jobs: dict[bytes, int] = {}
        omitted = 0
        for count, job in enumerate(mirror.jobs(), 1):
            for use in uses([job]):
                if (digest := digest_of(use.path)) in jobs or len(jobs) < MAX_PATHS:
                    jobs.setdefault(digest, job.number)
                else:
                    omitted += 1
            if count % 200 == 0:
                await trio.lowlevel.checkpoint()
        self.jobs, self.omitted, self._joined = jobs, omitted, b"".join(jobs)
        self.version = hashlib.blake2b(self._joined, digest_size=8).hexdigest() if jobs else ""

    def use(self, digest: bytes) -> Use | None:
        """From the queue as it is now, since the index may be a few seconds behind."""
        mirror, number = self._mirror(), self.jobs.get(digest)
        if mirror and not mirror.problem and number and (job := mirror.table.job(number)):
            return next((use for use in uses([job]) if digest_of(use.path) == digest), None)
        return None

    async def digests(
        self, _: dict[str, Any], after: int, __: int
    ) -> list[tuple[int, OutputDigests]]:
        return [(1, OutputDigests(version=self.version, digests=self._joined))][after:]

    async def path(self, key: dict[str, Any], after: int, _: int) -> list[tuple[int, OutputPath]]:
        try:
            use = self.use(digest := bytes.fromhex(key["digest"]))
        except (KeyError, TypeError, ValueError):
            return []
        if use is None or after:
            return []
        told = {name: getattr(use, name) for name in ("path", "kind", "job", "owner")}
        return [(1, OutputPath(digest=digest.hex(), **told))]
