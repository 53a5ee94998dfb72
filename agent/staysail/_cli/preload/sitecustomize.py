"""What ``staysail run`` puts first on the daemon's path. It removes itself, then starts an agent.

Any Python 3 may read this, so it keeps to plain syntax. Whatever goes wrong, the daemon runs.
"""

import importlib.util
import json
import os
import sys

_ORDERS = json.loads(os.environ.pop("_STAYSAIL_RUN", "null"))


def _cover_tracks() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    # A wrapper script may have added entries since.
    entries = [e for e in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if e != here]
    if entries or (_ORDERS and _ORDERS["had_path"]):
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _start() -> None:
    if importlib.util.find_spec("staysail") is None:
        if sys.implementation.cache_tag != _ORDERS["python"]:
            raise ImportError("install Staysail for " + sys.executable)
        sys.path += [entry for entry in _ORDERS["path"] if entry not in sys.path]
    import logging

    import staysail

    agent = staysail.start(_ORDERS["broker"], **_ORDERS["options"])
    if _ORDERS["log_level"] is None:
        return
    # A handler on the root logger would turn the daemon's basicConfig() into a no-op.
    handler = staysail.LogHandler(agent, _ORDERS["log_level"])
    call_handlers = logging.Logger.callHandlers

    def call_ours_too(logger: logging.Logger, record: logging.LogRecord) -> None:
        if record.levelno >= handler.level:
            handler.handle(record)
        call_handlers(logger, record)

    logging.Logger.callHandlers = call_ours_too  # type: ignore[method-assign, assignment]


def _main() -> None:
    _cover_tracks()
    del sys.modules[__name__]
    try:
        # The daemon's own. If it has none, `site` expects this ImportError and hides it.
        importlib.import_module(__name__)
    finally:
        try:
            if _ORDERS:
                _start()
        except Exception as error:
            print("staysail: the daemon runs without an agent:", error, file=sys.stderr)


_main()
