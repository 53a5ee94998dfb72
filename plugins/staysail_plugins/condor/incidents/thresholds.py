"""Where the rules draw their lines. Each field is also a flag of ``staysail condor diagnose``."""

from typing import Annotated

from msgspec import Meta

from staysail.settings import Seconds, Section

#: More failures than this in one window are not remembered.
MAX_STORM = 10_000


class Thresholds(Section, frozen=True):
    exit_grace: Annotated[Seconds, Meta(description="How long a process may outlive its exit.")] = (
        Seconds(20)
    )
    reap_grace: Annotated[
        Seconds, Meta(description="How long the master has to notice that a child is gone.")
    ] = Seconds(20)
    early_stop: Annotated[Seconds, Meta(description="A stop this soon after a start is early.")] = (
        Seconds(300)
    )
    restart_within: Annotated[
        Seconds, Meta(description="A stop is a restart if the master is back this soon.")
    ] = Seconds(15)
    settled_after: Annotated[
        Seconds, Meta(description="A daemon that has stayed up this long has recovered.")
    ] = Seconds(20)
    storm_shadows: Annotated[
        int, Meta(ge=1, le=MAX_STORM, description="This many failed shadows are a storm.")
    ] = 6
    storm_window: Annotated[
        Seconds, Meta(description="The time within which those shadows must fail.")
    ] = Seconds(60)
    short_run: Annotated[
        Seconds, Meta(description="A job requeued after a longer run was probably evicted.")
    ] = Seconds(10)
    dry_cycles: Annotated[
        int, Meta(ge=1, le=1000, description="This many cycles with no match are a dry pool.")
    ] = 3
    dry_for: Annotated[Seconds, Meta(description="The least time that those cycles must span.")] = (
        Seconds(10)
    )
