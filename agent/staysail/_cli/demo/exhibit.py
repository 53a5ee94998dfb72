"""``staysail demo --web``: a small fleet with troubles, and the web console in front of it."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from .. import output
from .cast import HEARTBEAT, Hub, reply_of
from .stage import CheckFailed, Stage

#: Each site's daemon, and what is wrong with it from the start.
_FLEET = {"ams": "none", "fra": "slow", "lon": "full", "nyc": "none", "sin": "none"}
#: Seconds after the page is open.
_CRASH, _STOP, _RETURN = 4, 20, 30


class Exhibit:
    def __init__(self, stage: Stage, *, as_json: bool) -> None:
        self._stage, self._as_json = stage, as_json
        # Before the stage points XDG_RUNTIME_DIR elsewhere, as a browser needs the real one.
        self._desktop = dict(os.environ)

    def play(self) -> NoReturn:
        """It ends with KeyboardInterrupt."""
        stage = self._stage
        Hub(stage)
        token = stage.folder / "token"
        token.write_text(f"{secrets.token_hex(16)}\n")
        self._web = stage.spawn(
            "web",
            *("-m", "staysail", "web", "--json", "--listen", "0", "--sample-interval", "2"),
            *("--token-file", str(token), "--allow-actions", "--anonymous-read"),
            tied=True,
        )
        daemons = {site: self._start(site) for site in _FLEET}
        for site, daemon in daemons.items():
            self._reply(site, daemon)
        self._announce(reply_of(stage, "web", self._web)["url"], token)
        began = time.monotonic()

        self._idle(began + _CRASH)
        assert daemons["nyc"].stdin
        os.write(daemons["nyc"].stdin.fileno(), b"\n")
        self._reply("nyc", daemons["nyc"])
        daemons["nyc"].kill()
        self._idle(began + _STOP)
        daemons["sin"].terminate()
        self._idle(began + _RETURN)
        self._start("sin")
        while True:
            self._idle(time.monotonic() + 60)

    def _start(self, site: str) -> subprocess.Popen[bytes]:
        return self._stage.spawn(
            f"worker@{site}",
            *(str(Path(__file__).with_name("resident.py")), _FLEET[site]),
            STAYSAIL_NAME=f"worker@{site}",
            STAYSAIL_LABELS=f"site={site}",
            STAYSAIL_HEARTBEAT=str(2 * HEARTBEAT),
        )

    def _reply(self, site: str, daemon: subprocess.Popen[bytes]) -> Any:
        return reply_of(self._stage, f"worker@{site}", daemon)

    def _idle(self, until: float) -> None:
        while time.monotonic() < until:
            if self._web.poll() is not None:
                raise CheckFailed(f"the web console has ended:\n{self._stage.output('web')}")
            self._stage.rest(0.2)

    def _announce(self, url: str, token: Path) -> None:
        if self._as_json:
            output.json_line({"url": url, "token_file": str(token)})
            return
        output.line(f"The web console is at {url}")
        output.line("One worker is backed up, one is short of disk, and one is about to crash.")
        output.line(f"To call methods, sign in with the token in {token}")
        output.line("Ctrl-C stops everything and removes its folder.")
        display = self._desktop.get("DISPLAY") or self._desktop.get("WAYLAND_DISPLAY")
        if display and output.stdout.isatty():
            # Not one of the stage's children: the browser is the user's, and outlives the demo.
            opener = [sys.executable, "-P", "-m", "webbrowser", "-t", url]
            quiet = subprocess.DEVNULL
            self._browser = subprocess.Popen(
                opener,
                env=self._desktop,
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            )
