"""What the command does before it reaches a broker, and the hub that it can run."""

import importlib.metadata
import signal
import subprocess

import staysail
from support.daemons import NO_BROKER
from support.waiting import PATIENCE


def test_version_and_help(cli):
    version, usage = cli("--version"), cli("--help")
    assert version.ends(0).out == f"staysail {importlib.metadata.version('staysail')}\n"
    usage.ends(0, "agents", "events", "4 outcome unknown")


def test_bad_usage_exits_2_and_says_what_to_do(cli):
    cases = {
        ("agent",): "try agents",
        ("--json", "agents"): "put --json after the command's name",
        ("get", "acme.queue", "--where", "depth>"): "at column 7",
        ("agents", "--broker", ""): "--broker is empty",
        ("events", "--timeout", "soon"): "expected a duration",
    }
    for command, text in [(cli(*arguments), text) for arguments, text in cases.items()]:
        assert command.ends(2, text).out == ""


def test_an_absent_broker_exits_3_and_shows_no_password(cli, hub):
    hub.kill()
    url = f"amqp://ops:sesame@127.0.0.1:{hub.port}"
    local, remote = cli("get", "acme.queue"), cli("events", "--broker", url)
    call = cli("call", "w1", "acme.queue", "block", "--json", "--broker", NO_BROKER)
    stray = cli("agents", url)
    local.ends(3, "start `staysail hub`", "--broker URL")
    assert "sesame" not in remote.ends(3, f"127.0.0.1:{hub.port}").so_far
    assert "sesame" not in stray.ends(2).so_far
    assert [each["outcome"] for each in call.ends(3).records] == ["not-run"]


def test_agents_and_commands_find_the_default_hub_and_complete_from_it(cli):
    def complete(words):
        env = {"COMP_WORDS": f"staysail {words}", "COMP_CWORD": str(len(words.split()))}
        return cli(env={"_STAYSAIL_COMPLETE": "bash_complete", **env})

    hub = cli("hub", "--json").await_text("\n")
    second, script = cli("hub"), cli(env={"_STAYSAIL_COMPLETE": "bash_source"})
    with staysail.start(name="worker") as agent:
        assert agent.flush(PATIENCE)
        assert [each["name"] for each in cli("agents", "--json").ends(0).records] == ["worker"]
    second.ends(2, "already running")
    (listening,) = hub.signal(signal.SIGINT).ends(0).records
    assert listening["url"].startswith("amqp+unix://")

    # The hub is gone, so these come from the roster.
    name, option, schema = complete("call wo"), complete("ev"), complete("get staysail.ag")
    assert name.out == "plain,worker\n"
    assert option.out == "plain,events\n"
    assert schema.out == "plain,staysail.agent\n"
    loaded = subprocess.run(
        ["bash", "-c", f"{script.out}\ncomplete -p staysail"], capture_output=True, text=True
    )
    assert "-F _staysail_completion staysail" in loaded.stdout
