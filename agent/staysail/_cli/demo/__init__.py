"""``staysail demo``: a short tour with real processes and a real outage."""

import logging

import click

from ..._errors import StaysailError
from .. import options
from ..exits import Exit
from ..web import require_extra
from .exhibit import Exhibit
from .narrator import Narrator
from .stage import CheckFailed, Stage
from .tour import Tour


@click.command()
@click.option("--broker", metavar="URL", help="Refused: the demo freezes a broker of its own.")
@click.option("--web", is_flag=True, help="Instead, show a fleet in the web console until Ctrl-C.")
@options.as_json
def demo(broker: str | None, web: bool, as_json: bool) -> Exit:
    """Take a short tour, with real processes and a real outage.

    It starts a hub and three daemons in a private folder, freezes the hub, stops a daemon and
    checks the recovery. It ignores STAYSAIL_* settings and leaves nothing behind. The exit status
    is 1 if a check fails.
    """
    if broker is not None:
        raise click.UsageError(
            "the demo freezes its broker, so it must start its own; leave out --broker"
        )
    logging.getLogger("staysail").setLevel(logging.ERROR)  # the tour tells of the outage itself
    narrator, stage = Narrator(as_json=as_json), Stage()
    if web:
        require_extra()
    try:
        stage.run(Exhibit(stage, as_json=as_json).play if web else Tour(stage, narrator).play)
    except KeyboardInterrupt:
        if web:
            return Exit.DONE
        raise
    except (CheckFailed, StaysailError, OSError) as error:
        narrator.fail(str(error))
        return Exit.FAILED
    narrator.finish()
    return Exit.DONE
