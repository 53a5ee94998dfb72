"""``staysail condor safe-mode``: a schedd that runs nothing."""

import click

from staysail_plugins.condor.recovery.exclusion import ha_lock
from staysail_plugins.condor.recovery.safe_mode import WAIT, SafeMode
from staysail_plugins.condor.recovery.tools import Tools

from .. import options, output
from ..exits import Exit

_SCHEDD = {
    "safe": "the schedd is up, and starts no job",
    "normal": "the schedd is up, and may run jobs",
    "down": "the schedd is down; start HTCondor, or run `condor_on -daemon schedd`",
    "silent": "the schedd does not answer",
}


@click.command()
@click.argument("action", type=click.Choice(["on", "off", "status"]))
@click.option(
    "--timeout",
    type=options.Seconds(high=3600),
    default=WAIT,
    show_default=True,
    help="How long the schedd has to start. It has a sixth of that to stop, and is then killed.",
)
@options.as_json
def safe_mode(action: str, timeout: float, as_json: bool) -> Exit:
    """Restart this host's schedd with nothing allowed to run, or return it to normal.

    `on` evicts running jobs, kills a schedd that is wedged, and holds across restarts until `off`.
    `status` exits 1 while safe mode is on. CONDOR_CONFIG names the configuration.
    """
    tools = Tools(None)
    mode = SafeMode(tools, timeout)
    if action == "on" and ha_lock(tools):
        output.notice("a standby may take over: it needs safe mode too, unless it shares this file")
    state = {"on": mode.on, "off": mode.off, "status": mode.status}[action]()
    if as_json:
        output.json_line(state._asdict())
    else:
        since = f"on since {state.since}" + (f" ({state.origin})" if state.origin else "")
        output.line(f"safe mode is {since if state.on else 'off'}")
        for text in (_SCHEDD[state.schedd], *state.problems):
            output.line(text)
    return Exit.FAILED if action == "status" and state.on else Exit.DONE
