import re

import pytest

from staysail import ConfigError
from staysail_plugins.process import ProcessPlugin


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
