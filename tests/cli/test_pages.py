"""The examples and option tables in the command's pages, taken from the pages themselves."""

import re
import signal
import sys
from pathlib import Path

import click
import pytest

from staysail._cli import COMMANDS
from staysail._cli.expected import read_expected
from staysail._outage.plans import SCENARIOS
from support.acme import JobFailed, Queue
from support.surface import commands, parse, shell_examples
from support.waiting import PATIENCE

DOCS = Path(__file__).parents[2] / "docs"
SERVER = """
import logging, time
logging.warning("the spool is full")
time.sleep(600)
"""


def test_the_examples_of_command_md_run(cli, site, tmp_path):
    agent = site.agent(labels={"site": "ams"})
    queue = agent.add(Queue(name="inbox", jobs=11))
    assert agent.flush(PATIENCE)
    get, watch, call, write, events = (cli(*w) for w in shell_examples(DOCS / "command.md"))
    events.await_text("ready")
    agent.emit(JobFailed(job="7.0"))

    get.ends(0, "inbox")
    assert (call.ends(0).out, queue.purges) == ("1\n", [3600])
    assert (write.ends(0).out, queue.limit) == ("worker  done\n", 50)
    watch.await_text("limit=50").signal(signal.SIGINT).ends(0)
    (event,) = events.await_text("7.0").signal(signal.SIGINT).ends(0).records
    assert event["schema"] == "acme.job_failed"

    (text,) = re.findall(r"```text\n(.*?)```", (DOCS / "command.md").read_text(), re.DOTALL)
    (tmp_path / "fleet").write_text(text)
    assert read_expected(str(tmp_path / "fleet")) == ["scheduler@db1", "worker@*"]


def test_the_example_of_run_md_runs(cli, site, tmp_path, monkeypatch):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme" / "server.py").write_text(SERVER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    run, get, call = shell_examples(DOCS / "run.md")
    daemon = cli(*run)
    logged = cli("events", "--from-start", "--schema", "staysail.log", "--count", 1)
    logged.ends(0, "the spool is full")

    get, call = cli(*get), cli(*call)
    get.ends(0, "acme.server@", str(daemon.process.pid))
    call.ends(0, "server.py")
    daemon.signal(signal.SIGTERM).ends(-signal.SIGTERM)


def test_outage_md_has_examples_that_parse_and_every_scenario():
    found = [parse(words)["command"] for words in shell_examples(DOCS / "outage.md")]
    assert set(found) == {("python", "worker.py"), ("./mydaemon", "--broker", "{url}")}
    text = (DOCS / "outage.md").read_text()
    assert [name for name in SCENARIOS if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("command.md", "agents schema get call set events status hub demo"),
        ("outage.md", "outage"),
        ("run.md", "run"),
    ],
)
def test_a_page_names_every_flag_of_its_commands_and_no_other(page, names):
    every = dict(commands())
    flags = {
        option.opts[0]
        for name in names.split()
        for option in every[f"staysail {name}"].params
        if isinstance(option, click.Option) and not option.hidden
    }
    prose = re.sub(r"```.*?```", "", (DOCS / page).read_text(), flags=re.DOTALL)
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", prose)) - {"--help", "--version"} == flags


def test_command_md_lists_every_subcommand():
    rows = re.findall(r"^\| \[?`([a-z]+)", (DOCS / "command.md").read_text().split("##")[0], re.M)
    assert set(rows) == set(COMMANDS)


def test_every_option_has_help():
    bare = [
        f"{path} {option.opts[0]}"
        for path, command in commands()
        for option in command.params
        if isinstance(option, click.Option) and not (option.hidden or option.help)
    ]
    assert bare == []
