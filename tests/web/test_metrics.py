"""/metrics and the example alert rules, checked by Prometheus's own tools."""

import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from prometheus_client.parser import text_string_to_metric_families

import staysail
from staysail._protocol.messages import Row
from staysail._web.metrics import render_metrics
from staysail._web.metrics.names import name_of
from staysail._web.metrics.objects import Exporter, Source
from staysail._web.model.tables import pack_row
from staysail.console import Field, Schema, ValueType
from support import promtool as installer
from support.acme import Queue
from support.observatory import observe, rows_of, soon
from support.services import go_without

RULES = Path(__file__).parents[2] / "examples/alerts.yml"


class Link(staysail.Managed, schema="acme.link"):
    agent: str = staysail.key()
    up: bool = True
    idle: timedelta = timedelta(minutes=2)
    extra: Any = None
    wait: staysail.Histogram = staysail.histogram(buckets=[100, 1000], unit="ms")


@pytest.fixture(scope="module")
def promtool():
    try:
        program = installer.locate()
    except installer.Unavailable as reason:
        go_without("promtool", reason)

    def run(*arguments, text=b""):
        done = subprocess.run([program, *arguments], input=text, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    return run


class Scrape:
    def __init__(self, text):
        self.text = text
        families = list(text_string_to_metric_families(text.decode()))
        self.types = {family.name: family.type for family in families}
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, metric, **labels):
        return [
            s.value for s in self.samples if s.name == metric and labels.items() <= s.labels.items()
        ]


async def test_a_fleet_is_exported_and_what_is_stale_is_not(hub_site, tmp_path, promtool):
    agent, odd = hub_site.agent(), 'a "b"\n\\'
    agent.add(Queue(name="inbox", jobs=4)).handled.inc(3)
    link = agent.add(Link(agent=odd, extra=1.5))
    agent.add(Link(agent="plain", extra="text"))
    link.wait.observe(50)
    link.wait.observe(500)
    agent.raise_finding("full-disk", "no room", subject="/var", severity="error")
    async with observe(hub_site.broker, tmp_path) as seen:
        for schema, count in (("acme.queue", 1), ("acme.link", 2), ("staysail.process", 1)):
            await rows_of(seen, schema, count)
        await rows_of(seen, "staysail.agent", 1)
        await soon(seen.findings)
        fresh = Scrape(await render_metrics(seen))
        hub_site.broker.kill()
        await soon(lambda: seen.agent("worker").state == "unknown")
        stale = Scrape(await render_metrics(seen))
    assert fresh("acme_queue_handled_jobs_total", agent="worker", name="inbox") == [3]
    assert fresh("acme_queue_depth") == [4]
    assert fresh("acme_link_idle_seconds", key_agent=odd) == [120]
    assert (fresh("acme_link_extra"), fresh("acme_link_up")) == ([1.5], [1, 1])
    assert fresh("acme_link_wait_seconds_bucket", key_agent=odd) == [1, 2, 2]
    assert fresh("acme_link_wait_seconds_bucket", key_agent=odd, le="0.1") == [1]
    assert fresh("acme_link_wait_seconds_sum", key_agent=odd) == [0.55]
    names = "acme_queue_handled_jobs", "acme_queue_depth", "acme_link_wait_seconds"
    assert [fresh.types[name] for name in names] == ["counter", "gauge", "histogram"]
    assert fresh("staysail_web_agent_up", agent="worker") == fresh("staysail_web_broker_up") == [1]
    assert fresh("staysail_web_finding", code="full-disk", subject="/var", severity="error") == [1]

    assert stale("staysail_web_broker_up") == [0]
    assert stale("acme_queue_depth") == stale("staysail_web_agent_up") == []
    assert stale("staysail_web_omitted_objects", schema="acme.link", reason="stale") == [2]

    exported = {sample.name for sample in fresh.samples + stale.samples}
    assert set(re.findall(r"staysail_web_\w+", RULES.read_text())) <= exported
    manual = (RULES.parents[1] / "docs/metrics.md").read_text()
    own = [name.removeprefix("staysail_web_") for name in exported if "staysail_web_" in name]
    assert [name for name in own if f"`{name}`" not in manual] == []
    promtool("check", "metrics", text=fresh.text)
    promtool("check", "metrics", text=stale.text)


@pytest.mark.parametrize(
    ("name", "role", "unit", "expected", "scale"),
    [
        ("sent_bytes_total", "counter", "bytes", "a_b_sent_bytes", 1),
        ("delay_ms", "gauge", "ms", "a_b_delay_seconds", 0.001),
        ("freeSpace", "property", "MiB", "a_b_free_space_bytes", 2**20),
        ("flow", "gauge", "kB/s", "a_b_flow_bytes_per_second", 1000),
        ("busy", "gauge", "%", "a_b_busy_ratio", 0.01),
        ("count", "gauge", "", "a_b_count_value", 1),
        ("é\n{", "gauge", "°", "a_b_value", 1),
    ],
)
def test_names_are_valid_and_in_base_units(name, role, unit, expected, scale):
    naming = name_of("a.b", Field(name, ValueType("any"), role, unit), "")
    assert (naming.name, naming.scale) == (expected, scale)


def export(limit, *classes):
    """Each class is a name, a field and its objects' keys."""
    sources = []
    for name, field, keys in classes:
        schema = Schema(name, "1", "object", (Field(field, ValueType("int"), "gauge"),))
        rows = [pack_row(Row("1", key, {field: 1})) for key in keys]
        sources.append(Source("worker", name, {"1": schema}, rows))
    exporter = Exporter(limit, [source.versions["1"] for source in sources])
    exporter.add_all(sources)
    return exporter


def test_names_and_labels_that_collide_stay_apart():
    long = [{"k": "x" * 300 + end} for end in "ab"]
    classes = [
        ("a.b", "c_d", [{"k": 1}, {"k": "1"}, {"K": 1, "k": 2, "9": 3, "__name__": 4}, *long]),
        ("a.b_c", "d", [{}]),
        ("staysail.web", "broker_up", [{}]),
    ]
    exporter = export(100, *classes)
    plain, marked, ours = sorted(exporter.families)
    assert (plain, marked[:8], ours) == ("a_b_c_d", "a_b_c_d_", "x_staysail_web_broker_up")
    labels = [sample.labels for sample in exporter.families[plain].samples]
    assert list(labels[1]) == ["k", "k_", "key_9", "name", "agent"]
    assert labels[2] != labels[3] and len(labels[2]["k"]) == 200
    assert exporter.left_out == {("a.b", "duplicate"): 1}
    assert export(100, *classes[::-1]).families == exporter.families


def test_the_cap_cuts_the_largest_class_and_counts_what_it_cut():
    exporter = export(10, ("big", "n", [{"k": k} for k in range(50)]), ("small", "n", [{}]))
    assert (exporter.series, len(exporter.families["small_n"].samples)) == (10, 1)
    assert exporter.left_out == {("big", "limit"): 41}


# For each alert: a series, values that fire it in the 20th minute, and values that do not.
ALERTS = {
    "StaysailAgentLost": ('agent_state{agent="a",state="lost"}', "1x20", "_x19 1"),
    "StaysailAgentRestarting": ('agent_starts_total{agent="a"}', "1x17 2 3 4", "1x19 2"),
    "StaysailFinding": ('finding{agent="a",severity="error"}', "1x20", "1x18 stale"),
    "StaysailBacklog": ('agent_backlog_events{agent="a"}', "20000x20", "0x15 20000x4"),
    "StaysailEventsLost": ("gaps_total", "0x15 1x4", "5x15 0x4"),
    "StaysailWebDown": ('up{job="staysail"}', "0x20", "1x20"),
    "StaysailBrokerUnreachable": ("broker_up", "0x20", "1x19 0"),
    "StaysailHistoryFailing": ("history_up", "0x20", "1x20"),
    "StaysailMetricsCut": ('omitted_objects{schema="s",reason="limit"}', "5x20", "0x15 5x4"),
}


def test_the_manuals_configuration_is_valid(promtool, tmp_path):
    manual = (RULES.parents[1] / "docs/metrics.md").read_text()
    (tmp_path / RULES.name).write_text(RULES.read_text())
    (tmp_path / "prometheus.yml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_each_alert_fires_when_it_should_and_only_then(promtool, tmp_path):
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(ALERTS)
    tests = []
    for alert, (series, bad, good) in ALERTS.items():
        series = series if series.startswith("up{") else f"staysail_web_{series}"
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        for values, expected in ((bad, [{"labels": "{}", "value": 1}]), (good, [])):
            check = {"expr": firing, "eval_time": "20m", "exp_samples": expected}
            given = [{"series": series, "values": values}]
            tests.append({"interval": "1m", "input_series": given, "promql_expr_test": [check]})
    suite = tmp_path / "alerts_test.yml"
    suite.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", suite)
