"""``staysail sidecar``: the agent as its own process."""

from typing import Any

import click

from .._sidecar.inheritance import Inheritance
from .._sidecar.signals import Signals
from . import options, output


def _given(**flags: Any) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value not in (None, ())}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--config", metavar="FILE", help="A TOML file. [default: $STAYSAIL_CONFIG]")
@click.option("--check", is_flag=True, help="Check the configuration, and start nothing.")
@options.broker
@click.option("--name", metavar="NAME", help="The agent's name. [default: PROGRAM-sidecar@HOST]")
@options.plugins
@click.option("--socket", metavar="PATH", help="Where `staysail emit` finds it, or false.")
@click.option(
    "--restart",
    type=click.Choice(("never", "on-failure", "always")),
    help="Whether COMMAND is started again when it ends. [default: never]",
)
@click.option(
    "--stop-timeout", type=options.Seconds(), help="From a stop signal to SIGKILL. [default: 8s]"
)
@options.as_json
def sidecar(
    command: tuple[str, ...],
    config: str | None,
    check: bool,
    restart: str | None,
    stop_timeout: float | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Run the agent as its own process: staysail sidecar -- COMMAND

    It runs COMMAND and exits with its status, and watches the daemons in its configuration.
    SIGHUP reloads that. Flags come before STAYSAIL_* variables, and those before the file.
    """
    inherited = Inheritance()
    signals = None if check else Signals()
    # Imported once signals are held, so that an early one waits for us.
    from .._sidecar.config import Sources, load
    from .._sidecar.main import run_sidecar

    sources = Sources(
        config or inherited.environment.get("STAYSAIL_CONFIG") or None,
        _given(**flags),
        _given(run=command, restart=restart, stop_timeout=stop_timeout),
        inherited.environment,
        inherited.folder,
    )
    if signals:
        return run_sidecar(sources, inherited, signals)
    found = load(sources)
    facts = {
        "name": found.agent.name,
        "brokers": [str(broker) for broker in found.agent.link.brokers],
        "command": [found.command.name] if found.command else [],
        "daemons": [each["name"] for each in found.plugins.get("process", {}).get("daemon", ())],
        "plugins": sorted(found.plugins),
    }
    if as_json:
        output.json_line(facts | {"command": found.command and found.command.name})
        return 0
    output.line(f"{sources.path or 'the configuration'} is valid")
    for key, value in facts.items():
        if value:
            output.line(f"  {key}: {value if isinstance(value, str) else ', '.join(value)}")
    return 0
