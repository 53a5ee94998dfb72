"""``staysail condor config``: the lines that put the sidecar under condor_master."""

import os
import re
import sys

import click

from ..._amqp.url import parse_brokers
from ..._errors import ConfigError
from .. import options, output

_FILE = click.Path(dir_okay=False, readable=False)


def _literal(text: str, what: str, forbidden: str = "") -> str:
    """HTCondor has no quoting for macros or line ends, nor for the commas and spaces of lists."""
    if not text.isprintable() or re.search(f"[$\\\\{forbidden}]", text):
        raise ConfigError(f"{what} has a character that HTCondor's configuration cannot hold")
    return text


def _argument(word: str) -> str:
    word = _literal(word, "an argument").replace('"', '""')
    return "'" + word.replace("'", "''") + "'" if re.search(r"[\s']", word) else word


@click.command()
@click.option("--config", "file", metavar="FILE", type=_FILE, help="The sidecar's TOML file.")
@click.option("--broker", metavar="URL", help="The sidecar's broker, with no password.")
@click.option(
    "--load", metavar="FILE", type=_FILE, help="What `staysail condor build-plugin` wrote."
)
@click.option(
    "--no-sidecar", is_flag=True, help="Only load the plugin: the sidecar runs on its own."
)
@options.as_json
def config(
    file: str | None, broker: str | None, load: str | None, no_sidecar: bool, as_json: bool
) -> None:
    """Print HTCondor configuration that runs the sidecar and loads the daemons' plugin.

    Save it in /etc/condor/config.d, and restart HTCondor.
    """
    words = ["sidecar", "--plugin", "condor"]
    if file:
        words += ["--config", os.path.abspath(file)]
    if broker:
        if any(each.password for each in parse_brokers(broker)):
            raise ConfigError(
                "--broker: anybody can read these lines; use password_file in --config"
            )
        words += ["--broker", broker]
    if no_sidecar and (file or broker):
        raise ConfigError("--config and --broker are the sidecar's; leave them or --no-sidecar out")
    if no_sidecar and not load:
        raise ConfigError("--no-sidecar leaves nothing to print without --load")
    settings = {}
    if not no_sidecar:
        # The master wants the condor user to be able to run a program that it starts as root,
        # and a Python under root's home fails that.
        settings["STAYSAIL"] = "/usr/bin/env"
        settings["STAYSAIL_LOG"] = "$(LOG)/StaysailLog"
        python = _argument(_literal(sys.executable, "Python's path", "="))
        # -P, since it starts in the log folder, where a root sidecar must not look for modules.
        logged = f"{python} -P -m staysail_plugins.condor.logged '$(STAYSAIL_LOG)'"
        settings["STAYSAIL_ARGS"] = f'"{logged} {" ".join(map(_argument, words))}"'
        settings["DAEMON_LIST"] = "$(DAEMON_LIST) STAYSAIL"
    if load:
        path = _literal(os.path.abspath(load), "--load", ", ")
        for daemon in ("SCHEDD", "COLLECTOR"):
            # A daemon's own list hides the common one, so it has to begin as a copy of that.
            settings[f"{daemon}.PLUGINS"] = f"$({daemon}.PLUGINS:$(PLUGINS)) {path}"
    for name, value in settings.items():
        if as_json:
            output.json_line({"name": name, "value": value})
        else:
            output.line(f"{name} = {value}")
    for each in (file, load):
        if each and not os.path.exists(each):
            output.notice(f"{each} does not exist yet")
    if not load and not as_json:
        output.line("# To have changes pushed, run `staysail condor build-plugin` and give --load.")
        output.line("# It adds SCHEDD.PLUGINS and COLLECTOR.PLUGINS.")
