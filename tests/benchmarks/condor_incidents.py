"""The incidents on real pools, with default settings: the time to be named, and to clear.

The scenes of tests/support/incidents.py run side by side, each on pools of its own.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import Figure
from staysail.testing import Hub
from staysail_plugins.condor.incidents import CODES, Thresholds
from support import incidents
from support.condor_install import locate
from support.site import Site

SECONDS, CYCLES = 30, 3
#: A storm is over only once its window has passed, and the last run is told of for a while.
LINGERS = {
    "shadow-storm": Thresholds().storm_window,
    "early-stop, at the next start": Thresholds().settled_after,
}


def _play(hub, scene) -> list[incidents.Outcome]:
    with Site(hub) as site, incidents.Stage(site) as stage:
        return list(scene(stage))


def run() -> Iterator[Figure]:
    locate()
    named = set()
    with Hub() as hub, ThreadPoolExecutor(len(incidents.SCENES)) as threads:
        for playing in [threads.submit(_play, hub, scene) for scene in incidents.SCENES]:
            for found in playing.result():
                named.add(found.code)
                name = ", ".join(filter(None, [found.code, found.case]))
                if found.cycles is None:
                    yield Figure(f"{name}: appears", found.appeared, "s", at_most=SECONDS)
                else:
                    yield Figure(f"{name}: appears", found.cycles, "cycles", at_most=CYCLES)
                limit = SECONDS + LINGERS.get(name, 0)
                yield Figure(f"{name}: clears", max(found.cleared, 0), "s", at_most=limit)
    yield Figure("findings raised and cleared", len(named), at_least=len(CODES))
