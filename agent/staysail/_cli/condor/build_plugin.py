"""``staysail condor build-plugin``: compile the plugin that the schedd and the collector load."""

import os
import stat
from pathlib import Path

import click

from staysail_plugins.condor.hook import build

from .. import options, output

_NAME = "staysail-condor.so"


@click.command()
@click.option(
    "--output",
    "-o",
    "target",
    metavar="PATH",
    type=click.Path(path_type=Path, readable=False),
    default=_NAME,
    show_default=True,
    help="The file to write, or a folder for it.",
)
@options.as_json
def build_plugin(target: Path, as_json: bool) -> None:
    """Compile the plugin that the schedd and the collector load, and print its path.

    It needs a C++ compiler ($CXX, or c++) and no part of HTCondor. Build it again after each
    upgrade of Staysail. That is safe while daemons have the old one loaded.
    """
    path = (target / _NAME if os.path.isdir(target) else target).absolute()
    build(path)
    if as_json:
        output.json_line({"path": str(path)})
    else:
        output.line(str(path))
    if closed := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
        output.notice(f"the daemons load it as the user condor, who has to enter {closed[-1]}")
