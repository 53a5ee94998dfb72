"""The old plugins' QMF_* settings, as defaults for the sidecar's agent."""

import json
import re
import subprocess
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from staysail import ConfigError
from staysail.settings import read

from .settings import CondorSettings
from .workers import COMMAND, environment

_BROKER = ("HOST", "PORT", "USERNAME", "PASSWORD_FILE", "AUTH_MECH")
_TIMEOUT = 30.0


def agent_defaults(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Options for the agent that are not among those ``given``. Blocks; raises ConfigError.

    The old login is for the old broker, and is never sent to one that was named elsewhere.
    """
    wanted = [*(f"QMF_BROKER_{name}" for name in _BROKER), "QMF_UPDATE_INTERVAL"]
    old = _read(read(CondorSettings, settings).config, wanted)
    found = {} if "broker" in given else _broker(old)
    if "password" in given:
        found.pop("password_file", None)
    if text := old.get("QMF_UPDATE_INTERVAL"):
        if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]*)?", text) or not 0.05 <= float(text) <= 3600:
            raise ConfigError(f"QMF_UPDATE_INTERVAL: expected up to 3600 seconds, got {text!r}")
        found |= {"heartbeat": float(text), "publish_interval": float(text)}
    return {name: value for name, value in found.items() if name not in given}


def _read(config: str | None, names: list[str]) -> dict[str, str]:
    """Nothing if HTCondor cannot be asked. The plugin then says why, as a finding."""
    request = json.dumps({"task": "pool.configuration", "arguments": {"names": names}})
    try:
        done = subprocess.run(
            COMMAND,
            input=request.encode() + b"\n",
            stdout=subprocess.PIPE,
            env=environment(config),
            timeout=_TIMEOUT,
        )
        return dict(json.loads(done.stdout)["result"])
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError):
        return {}


def _broker(old: Mapping[str, str]) -> dict[str, Any]:
    host, port, user, password_file, mechanism = (old.get(f"QMF_BROKER_{n}") for n in _BROKER)
    if not (host or port or user):
        return {}
    host, port, mechanism = host or "localhost", port or "5672", (mechanism or "PLAIN").upper()
    if not re.fullmatch(r"[\w.-]+|\[?[0-9A-Fa-f:]*::?[0-9A-Fa-f:.]*\]?", host, re.ASCII):
        raise ConfigError("QMF_BROKER_HOST: expected one host's name or address, with no port")
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ConfigError(f"QMF_BROKER_PORT: expected a number from 1 to 65535, got {port!r}")
    if not {"PLAIN", "ANONYMOUS"} & set(re.split(r"[\s,]+", mechanism)):
        advice = "use PLAIN, or give the sidecar a broker and a client certificate"
        raise ConfigError(f"QMF_BROKER_AUTH_MECH: {mechanism} is not supported; {advice}")
    address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
    if not user or "PLAIN" not in mechanism:
        return {"broker": f"amqp://{address}"}
    login = {"password_file": password_file} if password_file else {}
    return {"broker": f"amqp://{quote(user, safe='')}@{address}"} | login
