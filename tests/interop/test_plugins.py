"""Plugins load by entry point, and one that raises or hangs harms nothing else."""

import pytest

import staysail
from staysail._hosting import plugins
from support import sample_plugins
from support.daemons import Daemon
from support.site import await_schema
from support.waiting import PATIENCE, eventually

SAMPLES = "support.sample_plugins"


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "lamps-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lamps\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[staysail.plugins]\nlamps = {SAMPLES}:Good\n")
    monkeypatch.syspath_prepend(tmp_path)
    sample_plugins.released.clear()
    sample_plugins.stopped.clear()
    yield
    sample_plugins.released.set()


def column(console, schema, name):
    return sorted(record.values[name] for record in console.get(schema).items)


def await_lamps(console, wanted):
    await_schema(console, "acme.lamp")
    eventually(lambda: column(console, "acme.lamp", "colour") == wanted)


def test_a_plugin_gets_its_settings_its_own_loop_and_a_cancellation_at_close(hub_site):
    agent = hub_site.agent(plugins={"lamps": {"colour": "green"}})
    console = hub_site.console()
    await_lamps(console, ["GREEN"])
    assert console.call("worker", "acme.lamp", "thread") == "staysail-plugin-lamps"
    assert column(console, "staysail.plugin", "state") == ["running"]
    agent.close()
    assert sample_plugins.stopped.wait(PATIENCE)


def test_a_plugin_that_is_not_installed_is_a_configuration_error(monkeypatch):
    monkeypatch.setenv("STAYSAIL_PLUGINS", "lmaps")
    with pytest.raises(staysail.ConfigError, match="no plugin 'lmaps' is installed; try 'lamps'"):
        staysail.start()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        (f"{SAMPLES}:Raises", {}, "LookupError: no bulb"),
        (f"{SAMPLES}:Exits", {}, "SystemExit: 3"),
        (f"{SAMPLES}:ExitsAside", {}, "SystemExit: 4"),
        (f"{SAMPLES}:Good", {"colour": "plaid"}, "has stopped: colour: plaid is not one"),
        (f"{SAMPLES}:Lamp", {}, "is not a subclass of staysail.Plugin"),
        ("no_such_module:Plugin", {}, "No module named 'no_such_module'"),
    ],
)
def test_a_plugin_that_fails_is_reported_and_leaves_nothing_stale(hub_site, name, settings, cause):
    hub_site.agent(plugins={name: settings, "lamps": {}})
    console = hub_site.console()
    eventually(lambda: column(console, "staysail.finding", "code") == ["failed-plugin"])
    assert cause in column(console, "staysail.finding", "summary")[0]
    await_lamps(console, ["RED"])
    assert column(console, "staysail.plugin", "state") == ["failed", "running"]


def test_a_plugin_that_hangs_is_reported_with_its_stack(hub_site, monkeypatch):
    monkeypatch.setattr(plugins, "STUCK_SECONDS", 0.3)
    hub_site.agent(plugins=[f"{SAMPLES}:Hangs", "lamps"])
    console = hub_site.console()
    key = {"code": "stuck-plugin", "subject": f"plugin {SAMPLES}:Hangs"}

    def found():
        return console.get("staysail.finding", key=key).items

    eventually(lambda: any("Hangs.run" in "".join(each.values["evidence"]) for each in found()))
    await_lamps(console, ["RED"])
    sample_plugins.released.set()
    eventually(lambda: not found())


def test_a_hung_plugin_does_not_hold_up_exit():
    with Daemon(plugins=[f"{SAMPLES}:Hangs"]) as daemon:
        assert daemon.end("sys.exit(7)") == 7
        assert "Traceback" not in daemon.stderr


def test_a_forked_child_starts_its_own_plugins_on_first_use(hub_site):
    with Daemon(hub_site.broker.url, plugins=[f"{SAMPLES}:Good"]) as daemon:
        console = hub_site.console()
        await_lamps(console, ["RED"])
        daemon.do(
            "ours, theirs = os.pipe()\n"
            "if not os.fork(): os.close(theirs); agent.flush(40); os.read(ours, 1); os._exit(0)"
        )
        await_lamps(console, ["RED", "RED"])
        assert column(console, "staysail.finding", "code") == []
