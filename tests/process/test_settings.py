import re
import tomllib
from pathlib import Path

import pytest

from staysail import ConfigError
from staysail.settings import read
from staysail_plugins.process import ProcessPlugin
from staysail_plugins.process.settings import Settings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pid": None}, "daemon[0]: give one of pid, pid_file or process"),
        ({"process": "x"}, "not pid and process"),
        ({"pid": 0}, "pid is from 1"),
        ({"pid": None, "process": "/bin/x"}, "such as 'x', not a path"),
        ({"name": " "}, "name cannot be empty"),
        ({"pidfile": "x"}, "try 'pid_file'"),
        ({"interval": 0.001}, "interval is at least"),
        ({"probe": [{}]}, "daemon[0].probe[0]: give one of command, tcp, http or file"),
        ({"probe": [{"tcp": "localhost"}]}, "HOST:PORT"),
        ({"probe": [{"tcp": "h:99999"}]}, "HOST:PORT"),
        ({"probe": [{"tcp": "a..b:1"}]}, "HOST:PORT"),
        ({"probe": [{"http": "ftp://kim:pw@h/"}]}, "URL, not 'ftp://kim:***@h/'"),
        ({"probe": [{"http": "http://h/\r\nX: y"}]}, "URL, not"),
        ({"probe": [{"http": "http://h/", "ca_file": "x"}]}, "need an https:// URL"),
        ({"probe": [{"file": "x"}]}, "file and max_age go together"),
        ({"probe": [{"command": []}]}, "command cannot be empty"),
        ({"probe": [{"command": "true", "failures": 0}]}, "failures is at least 1"),
        ({"probe": [{"tcp": "h:1"}] * 2}, "two probes are named 'tcp h:1'"),
        ({"probe": [{"tcp": f"h:{n + 1}"} for n in range(17)]}, "at most 16"),
        ({"log": [{"path": "/a/x"}, {"path": "/b/x"}]}, "two logs are named 'x'"),
        ({"log": [{"path": "x", "rate": float("nan")}]}, "rate and burst"),
        (
            {"log": [{"path": "x", "pattern": [{"name": "p", "regex": "("}]}]},
            "daemon[0].log[0].pattern[0]: regex '(' is not valid",
        ),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        ProcessPlugin({"daemon": [{"name": "d", "pid": 1} | change]})


def test_daemons_need_names_of_their_own():
    with pytest.raises(ConfigError, match="two daemons are named 'd'"):
        ProcessPlugin({"daemon": [{"name": "d", "pid": 1}] * 2})


def test_the_manuals_example_is_valid():
    page = (Path(__file__).parents[2] / "docs/watching.md").read_text()
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    (daemon,) = read(Settings, example).daemon
    assert (daemon.probe[0].timeout, daemon.log[0].label) == (2, "error.log")
    line = "2026/01/01 [alert] 7#7: worker process 81 exited on signal 11"
    groups = re.search(daemon.log[0].pattern[0].regex, line).groupdict()
    assert groups == {"pid": "81", "signal": "11"}
