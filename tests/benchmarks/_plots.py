"""Small plots for the docs. They go to ``build/``; copy one to ``docs/images/`` to publish it.

with plot("latency") as (axes,):
    axes.plot(seconds, milliseconds)
    axes.set(xlabel="Time (s)", ylabel="Latency (ms)")
"""

import contextlib
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

FOLDER = Path(__file__).parents[2] / "build"
_STYLE = {
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "staysail",  # the same data gives the same file
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextlib.contextmanager
def plot(name, *, rows=1, columns=1, inches=(7.5, 3.2), **sharing):
    """Gives a flat list of axes, then writes ``NAME.svg``, and ``NAME.png`` to look at."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=inches, layout="constrained")
        yield list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        FOLDER.mkdir(exist_ok=True)
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(FOLDER / f"{name}.svg", metadata=nothing)
        figure.savefig(FOLDER / f"{name}.png", dpi=130)
