"""``python -m benchmarks [NAME...]``: run benchmarks, and exit 1 if any misses a target."""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import signal
import sys
import traceback
from pathlib import Path

import benchmarks
from benchmarks import Figure
from support import condor_install, pythons, rabbitmq_install
from support.brokers import short_folder


def _hardware() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _row(figure: Figure) -> str:
    bounds = ((">=", figure.at_least), ("<=", figure.at_most))
    target = ", ".join(f"{sign} {_number(bound)}" for sign, bound in bounds if bound is not None)
    verdict = ("ok" if figure.met else "MISSED") if target else ""
    value = f"{_number(figure.value):>9} {figure.unit:<8}"
    return f"  {figure.name:<42}{value} {target:<10} {verdict}".rstrip()


def _run(name: str) -> bool:
    """A benchmark that cannot run has not met its targets, and does not stop the others."""
    met = True
    try:
        module = importlib.import_module(f"benchmarks.{name}")
        title = (module.__doc__ or "").partition("\n")[0]
        print(f"\n{name}: {title}", flush=True)
        for figure in module.run():
            print(_row(figure), flush=True)
            met &= figure.met
    except (
        rabbitmq_install.Unavailable,
        condor_install.Unavailable,
        pythons.Unavailable,
    ) as reason:
        print(f"  cannot run: {reason}", flush=True)
        return False
    except Exception:
        traceback.print_exc()
        return False
    return met


def main() -> int:
    found = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    known = sorted(name for name in found if not name.startswith("_"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(known)}")

    # Unwind, so that servers are stopped and their folders removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for variable in list(os.environ):
        if variable.startswith("STAYSAIL_") and not variable.startswith("STAYSAIL_TEST_"):
            del os.environ[variable]
    os.environ.pop("STATE_DIRECTORY", None)

    print(_hardware())
    print(f"\n  {'Figure':<42}{'Measured':>9} {'':<8} Target")
    with short_folder() as folder:
        os.environ.update(XDG_STATE_HOME=str(folder), XDG_RUNTIME_DIR=str(folder))
        missed = [name for name in names if not _run(name)]
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
