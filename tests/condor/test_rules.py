"""What the rules find, what they let be, and when they clear."""

import tracemalloc
from pathlib import Path

import pytest

from staysail import ConfigError, settings
from staysail_plugins.condor.incidents import (
    CODES,
    Cleared,
    Finding,
    Observation,
    Rules,
    Thresholds,
)
from staysail_plugins.condor.incidents.stamps import Splitter
from support.condor_logs import (
    boot,
    cycle,
    died,
    dump,
    exiting,
    hung,
    missing,
    out_of_servers,
    shadow,
    shadows,
    spawned,
    stop,
)

SPLITTER = Splitter()
LOCK = (0, "Created HA lock for SCHEDD; URL='file:/ha' poll=300s hold=3600s")
EXPIRED = (
    "GetLock warning: Expired lock found '/ha/SCHEDD.lock', current time='2', expired time='1'"
)
QUIT = (900, "Sent SIGQUIT to SCHEDD (pid 200)")
REAPED = "The SCHEDD (pid 200) exited with status 0"
KILLED = "The SCHEDD (pid 200) was killed because it was no longer responding"
DROUGHT = [*cycle(60), *cycle(120), *cycle(180)]


def feed(rules, **logs):
    """Each log is named after its daemon, with its host after an underscore."""
    lines = []
    for name, entries in logs.items():
        (daemon, _, host), now = name.partition("_"), 0
        for number, (at, text) in enumerate(entries, 1):
            now = now if at is None else at
            line = SPLITTER.split(text)
            lines.append(Observation(now, line.text, daemon, host, f"{name}:{number}", line.header))
    lines.sort(key=lambda line: line.time)
    return [change for line in lines for change in rules.feed(line)]


def found(**logs):
    rules, latest = Rules(), {}
    for change in feed(rules, **logs) + rules.finish():
        if isinstance(change, Finding):
            latest[change.code, change.subject] = change
        elif change.withdrawn:
            del latest[change.code, change.subject]
    return latest


INCIDENTS = {
    "died": ("crash", {"master": [*boot(0), died(900)]}),
    "aborted": ("crash", {"master": [died(900, 6)]}),
    "dump alone": ("crash", {"schedd": dump()}),
    "both logs": ("crash", {"schedd": [*cycle(9, 1), *dump()], "master": [died(900)]}),
    "another was stopping": (
        "crash",
        {"master": [(899, "Sent SIGTERM to STARTD (pid 300)"), died(900)]},
    ),
    "after an earlier stop": (
        "crash",
        {"master": [*boot(0), *stop(900), *boot(905), died(910)]},
    ),
    "died in a stop": ("crash-at-exit", {"master": [QUIT, died(901)]}),
    "order not quoted": ("crash-at-exit", {"master": [died(1), (1, "All daemons are gone.")]}),
    "dump after exit": ("crash-at-exit", {"schedd": [exiting(9), *dump()]}),
    "dump after an old exit": (
        "crash-at-exit",
        {"schedd": [(9, "**** condor_schedd (condor_SCHEDD) EXITING WITH STATUS 0"), *dump()]},
    ),
    "a second schedd": (
        "crash",
        {
            "master": [
                (900, "The SCHEDD2 (pid 9) died due to signal 11"),
                (900, "restarting /usr/sbin/condor_schedd in 10 seconds"),
            ]
        },
    ),
    "dump looks earlier": (
        "crash-at-exit",
        {"schedd": [*cycle(9, 1), *dump()], "master": [QUIT, died(901)]},
    ),
    "timeout": (
        "hang-at-exit",
        {"master": [QUIT, (1200, "Timeout for fast shutdown has expired for SCHEDD.")]},
    ),
    "lives on": ("hang-at-exit", {"schedd": [exiting(900)], "master": [QUIT, (990, REAPED)]}),
    "hung": ("stuck-daemon", {"master": [hung(900), (901, KILLED)]}),
    "aborted for its core": (
        "stuck-daemon",
        {"master": [*boot(0), hung(900), (901, KILLED)], "schedd": [*cycle(900, 1), *dump()]},
    ),
    "lost": ("lost-child stuck-daemon", {"master": [*boot(0), hung(900), *missing(901)]}),
    "lost quietly": ("lost-child", {"master": [*boot(0), *missing(900), *missing(990)]}),
    "lock kept": (
        "lost-child stale-ha-lock stuck-daemon",
        {"master": [LOCK, *boot(0), hung(900), *missing(990)]},
    ),
    "standby refused": (
        "stale-ha-lock stuck-daemon",
        {"master_a": [*boot(0), hung(900)], "master_b": [(990, "SCHEDD: HA lock busy")]},
    ),
    "broken lock": (
        "split-brain",
        {"master": [(9, "SCHEDD: HA poll detected broken lock: emergency stop!!")]},
    ),
    "two schedds": (
        "split-brain",
        {
            "master_a": boot(0),
            "schedd_a": cycle(990, 1),
            "master_b": [(900, EXPIRED), spawned(900, pid=77)],
        },
    ),
    "signal": ("early-stop", {"master": [*boot(0), *stop(40, sender=77), *boot(600)]}),
    "old signal": ("early-stop", {"master": [*boot(0, "7.4.2"), *stop(40)]}),
    "no banner": ("early-stop", {"master": [spawned(0), *stop(40)]}),
    "exceptions": ("shadow-storm", {"schedd": shadows(6, 4, lived=900)}),
    "wrapper": ("shadow-storm", {"schedd": shadows(6, 107, apart=0)}),
    "no starts": ("shadow-storm", {"schedd": shadows(6, 107, lived=None)}),
    "mixed": (
        "shadow-storm",
        {"schedd": shadows(4, 107, lived=900) + shadows(2, 4, at=30, first=4)},
    ),
    "nothing matches": ("pool-dry", {"schedd": DROUGHT}),
    "after the last job": (
        "pool-dry",
        {
            "schedd": [
                shadow(0, 0, 0, 100)[0],
                (9, "Shadow pid 5000 for job 7.0 reports job exit reason 100."),
                *DROUGHT,
            ]
        },
    ),
    "nothing rejected": ("pool-dry", {"schedd": [shadow(0, 0, 0, 100)[0], out_of_servers(9)]}),
}
HEALTHY = {
    "late stop": {"master": [*boot(0), *stop(301, sender=1)]},
    "restart": {"master": [*boot(0), *stop(40, sender=1), *boot(44)]},
    "condor_off": {"master": [*boot(0), *stop(40)]},
    "old condor_off": {
        "master": [*boot(0, "7.4.2"), (40, "Got admin command (462) and allowing it."), *stop(40)]
    },
    "a child's stop": {"master": boot(0, "7.4.2"), "schedd": stop(40, sender=100)[:2]},
    "a child's start": {"master": [(0, REAPED), spawned(10), *stop(40)]},
    "killed": {"master": [died(9, 9)]},
    "graceful timeout": {"master": [(9, "Timeout for graceful shutdown has expired for STARTD.")]},
    "just ended": {"master": [*boot(0), *missing(900), (901, REAPED), spawned(990)]},
    "a shadow just ended": {"schedd": [*missing(0, 5000), *missing(90, 5000)]},
    "failover": {
        "master_a": [*boot(0), *boot(2000)[:3]],
        "schedd_a": cycle(10, 1),
        "master_b": [(900, EXPIRED), spawned(900, pid=77)],
        "schedd_b": cycle(2100, 1),
    },
    "two submit hosts": {"schedd_a": cycle(0, 1) + cycle(99, 1), "schedd_b": cycle(50, 1)},
    "five": {"schedd": shadows(5, 4)},
    "spread out": {"schedd": shadows(20, 4, apart=13)},
    "ends, holds and removals": {
        "schedd": shadows(9, 100) + shadows(9, 102, first=9) + shadows(9, 112, first=18)
    },
    "preemptions": {"schedd": shadows(20, 107, lived=600) + shadows(1, 4, first=20)},
    "condor_vacate_job": {"schedd": shadows(8, 107, lived=3, apart=0)},
    "told to stop": {
        "schedd": shadows(8, 107),
        "shadow": [(5 * n, f"1/1 1:00:00 (7.{n}) ({5000 + n}): Got SIGTERM.") for n in range(8)],
    },
    "condor_vacate": {
        "schedd": shadows(8, 107) + [(5 * n + 1, "Got RELEASE_CLAIM from <a>") for n in range(8)]
    },
    "schedd stopping": {"schedd": [(-2, "Got SIGTERM. Performing"), *shadows(8, 107)]},
    "full pool": {"schedd": [shadow(0, 0, 0, 100)[0], *DROUGHT]},
    "busy negotiator": {"schedd": DROUGHT, "negotiator": [(99, "Successfully matched with s")]},
    "two cycles": {"schedd": [*cycle(0), *cycle(60), *cycle(120, 3), *cycle(180)]},
    "one odd cycle": {"schedd": [out_of_servers(0), out_of_servers(300, matched=9)]},
}


@pytest.mark.parametrize("name", INCIDENTS)
def test_an_incident_gets_its_names_and_no_other(name):
    codes, logs = INCIDENTS[name]
    findings = found(**logs)
    assert sorted(code for code, _ in findings) == codes.split()
    assert all(each.evidence and each.advice for each in findings.values())


@pytest.mark.parametrize("name", HEALTHY)
def test_ordinary_life_is_no_finding(name):
    assert found(**HEALTHY[name]) == {}


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("died", {"master": [spawned(2000, pid=201)]}),
        ("a second schedd", {"master": [spawned(2000, pid=201)]}),
        ("died in a stop", {"master": boot(2000)}),
        ("timeout", {"master": [(2000, REAPED)]}),
        ("lock kept", {"master": boot(2000)}),
        ("two schedds", {"schedd_a": [exiting(2000)]}),
        ("broken lock", {"master": [(2000, REAPED)]}),
        ("old signal", {"master": boot(2000)}),
        ("wrapper", {}),
        ("nothing matches", {"schedd": cycle(240, 1)}),
        ("nothing matches", {}),
    ],
)
def test_a_finding_comes_within_30_seconds_and_clears_after_its_cure(name, cure):
    (codes, logs), rules = INCIDENTS[name], Rules()
    last = max(at or 0 for entries in logs.values() for at, _ in entries)
    raised = feed(rules, **logs) + rules.tick(last + 25)
    assert all(isinstance(change, Finding) for change in raised)
    assert sorted({change.code for change in raised}) == codes.split()
    later = feed(rules, **cure) + rules.tick(2030)
    assert sorted(each.code for each in later if isinstance(each, Cleared)) == codes.split()


def test_a_storm_is_grouped_by_node_user_and_status():
    entries = shadows(5, 4, node="bad") + shadows(2, 107, lived=None, first=5, user="lee")
    [storm] = found(schedd=entries).values()
    assert storm.summary == (
        "7 shadows failed in 20 s: 5 with status 4 (exception) and 2 with status 107 (requeue); "
        "5 on bad; 5 for user kim"
    )
    assert storm.evidence[-2:] == (
        "5 on node bad, user kim, status 4",
        "2 on node n1, user lee, status 107",
    )


def test_an_early_stop_names_its_sender():
    [early] = found(**INCIDENTS["signal"][1]).values()
    assert early.summary.endswith("40 s after it started, by SIGQUIT from pid 77 (uid 0)")


def test_a_crash_loop_is_one_finding():
    loop = [entry for n in range(50) for entry in (spawned(n, pid=n + 1), died(n, pid=n + 1))]
    assert "50 crashes in a row" in found(master=loop)["crash", "schedd"].summary


@pytest.mark.parametrize(
    ("free", "logs", "dry"),
    [(0, INCIDENTS["nothing matches"][1], False), (50, HEALTHY["full pool"], True)],
)
def test_a_count_of_free_slots_settles_whether_a_pool_is_dry(free, logs, dry):
    (rules := Rules()).count_slots(free)
    assert bool(feed(rules, **logs)) is dry


def test_the_first_dry_cycle_counts_though_the_pool_was_full_before_it():
    (rules := Rules()).count_slots(0)
    feed(rules, schedd=cycle(60))
    rules.count_slots(50)
    assert [each.code for each in feed(rules, schedd=DROUGHT[2:])][:1] == ["pool-dry"]


def test_the_crash_of_a_forked_worker_clears_with_no_restart():
    rules = Rules()
    changes = feed(rules, master=boot(0), schedd=[*cycle(900, 1), *dump(555)]) + rules.tick(930)
    assert [(type(each), each.code) for each in changes] == [(Finding, "crash"), (Cleared, "crash")]


def test_thresholds_are_checked_settings():
    rules = Rules(settings.read(Thresholds, {"storm_shadows": 2, "storm_window": "2h"}))
    changes = feed(rules, schedd=shadows(2, 4, apart=3000)) + rules.finish()
    assert [change.code for change in changes] == ["shadow-storm"]
    with pytest.raises(ConfigError, match="storm_shadows"):
        settings.read(Thresholds, {"storm_shadows": 0})


def test_endless_trouble_takes_no_more_memory():
    rules, sizes = Rules(), []
    tracemalloc.start()
    try:
        for batch in range(3):
            at = batch * 1000
            feed(rules, schedd=shadows(300, 4, apart=0.1, at=at, first=at, node=f"n{batch}"))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 20_000


def test_the_runbook_has_every_finding_and_threshold():
    runbook = (Path(__file__).parents[2] / "docs/runbook.md").read_text()
    assert len(CODES) == 11
    assert [code for code in CODES if f"### {code}\n" not in runbook] == []
    assert [name for name in Thresholds.__struct_fields__ if f"`{name}`" not in runbook] == []
