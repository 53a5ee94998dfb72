"""Logs as people have them give the same findings, at the same times and lines."""

import bz2
import contextlib
import gzip
import lzma
import os
import textwrap
import tracemalloc
from datetime import datetime

import pytest

from staysail_plugins.condor.incidents import Thresholds, blocks, scanner
from staysail_plugins.condor.incidents.timeline import Timeline, diagnose
from support.condor_logs import (
    START,
    boot,
    died,
    dump,
    exiting,
    hung,
    missing,
    out_of_servers,
    shadows,
    stop,
    written,
)

STORY = [*boot(0), *stop(40, sender=77), *boot(600), died(900)]
EXPECTED = [("early-stop", 40), ("crash", 900)]
NOISE = (0, "Number of Active Workers 0")


@pytest.fixture
def read(tmp_path):
    def read(files, time_format=None, modified=datetime(2026, 6, 1)):
        with contextlib.closing(Timeline(time_format)) as timeline:
            read.readings = []
            for name, data in (files if isinstance(files, dict) else {"x": files}).items():
                (path := tmp_path / name).parent.mkdir(exist_ok=True)
                path.write_bytes(data if isinstance(data, bytes) else data.encode())
                os.utime(path, (modified.timestamp(),) * 2)
                with path.open("rb") as file:
                    read.readings.append(timeline.read(name, file))
            return [each for each, _ in diagnose(timeline.observations(), Thresholds()).findings]

    return read


def timed(findings, start=START):
    return [(each.code, int(each.time - start.timestamp())) for each in findings]


def places(finding):
    return [line.partition(": ")[0] for line in finding.evidence]


@pytest.mark.parametrize(
    "form",
    [
        *("%-m/%-d %H:%M:%S ", "%m/%d %T ", "%m/%d/%Y %T ", "%D %T.250 ", "%d/%m/%y %T "),
        *(
            "%D %T (pid:12) ",
            "%D %T.5 (fd:7) (pid:12) (D_ALWAYS:2) ",
            "%D %T (D_ALWAYS|D_FAILURE) ",
        ),
        *("%s ", "(%s) ", "%s.125 (pid:3) ", "%F %T ", "%FT%T", "[%F %T,100] ", "%Y/%m/%d %T "),
        *("%b %e %T ", "%a %b %d %T %Y ", "%d-%b-%Y %T ", "%d.%m.%Y %T ", "%D %I:%M:%S %p "),
        *("%Y%m%d-%H%M%S ", "%b %e %T submit1 htcondor[12]: "),
    ],
)
def test_every_form_of_timestamp_alone_and_after_another(read, form):
    assert timed(read(written(STORY, form))) == EXPECTED
    assert timed(read(written(STORY[:4]) + written(STORY[4:], form))) == EXPECTED
    assert timed(read(written(STORY[:4], form) + written(STORY[4:]))) == EXPECTED


def test_a_zone_is_honoured(read):
    [crash] = read(f"2026-04-13T11:00:00+02:00 {died(0)[1]}")
    assert crash.time == datetime.fromisoformat("2026-04-13T09:00:00Z").timestamp()


def test_a_header_that_is_understood_in_part_is_not_passed_over(read):
    assert read(written(boot(0)) + written([died(900)], "%D %T [submit1] ")) == []
    assert read.readings[0].first_untimed == 5


def test_any_other_form_can_be_given_and_is_never_passed_over(read):
    form = "day %j of %Y, %Hh%Mm%Ss: "
    assert read(written(STORY[:4]) + written(STORY[4:], form)) == []
    assert read.readings[0].first_untimed == 5
    assert timed(read(written(STORY, form), form)) == EXPECTED


@pytest.mark.parametrize("form", ["%-m/%-d %T ", "%T "])
def test_a_missing_year_rolls_over(read, form):
    eve = datetime(2025, 12, 31, 23, 59, 40)
    modified = datetime(2026, 1, 5) if "/" in form else eve
    assert timed(read(written(STORY, form, eve), modified=modified), eve) == EXPECTED


def test_a_missing_year_comes_from_the_other_logs(read):
    then = datetime(2010, 3, 1)
    logs = {"a": written(STORY[:4], "%m/%d %T ", then), "b": written(STORY[4:], start=then)}
    assert timed(read(logs), then) == EXPECTED


def each_line(change):
    return lambda text: "".join(
        change(n, line) + "\n" for n, line in enumerate(text.splitlines(), 1)
    )


SHAPES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "invalid utf-8": lambda text: text.encode().replace(b"usr", b"\xff\xe9"),
    "hole": lambda text: "\0" * 5000 + text,
    "no last newline": str.rstrip,
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "quoted": each_line(lambda n, line: f"> >> {line}"),
    "grep": each_line(lambda n, line: f"/var/log/condor/MasterLog:{line}"),
    "grep -n": each_line(lambda n, line: f"{n}:{line}"),
    "grep -Hn": each_line(lambda n, line: f"> MasterLog.old:{n}:{line}"),
    "grep -C": each_line(lambda n, line: f"my-log{':-'[n % 2]}{n}{':-'[n % 2]}{line}"),
}


@pytest.mark.parametrize("form", ["%D %T ", "%-m/%-d %T ", "%s "])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_file(read, shape, form):
    findings = read(SHAPES[shape](written(STORY, form)))
    assert timed(findings) == EXPECTED
    assert [places(each) for each in findings] == [["x:1", "x:5"], ["x:15"]]


@pytest.mark.parametrize("width", [30, 45, 60, 72])
def test_a_mail_with_wrapped_excerpts_out_of_order_and_quoted_twice(read, width):
    def quoted(entries):
        lines = written(entries, "%-m/%-d %T ").splitlines()
        return "".join(f"> {part}\n" for line in lines for part in textwrap.wrap(line, width))

    storm = quoted(shadows(6, 107, at=2000))
    mail = f"Date: Mon, 13 Apr 2026 12:00:00 +0000\n\n{storm}\nearlier:\n{quoted(STORY)}{storm}"
    findings = read(mail)
    assert timed(findings) == [*EXPECTED, ("shadow-storm", 2000)]
    assert findings[2].evidence[-1] == "6 on node n1, user kim, status 107"


@pytest.mark.parametrize(
    "mail", ["Kim> {0}\nKim> {1}", 'I see "{0}"\nand then "{1}" again', "{0}\n{0} {1} {0}"]
)
def test_lines_in_a_sentence_after_a_name_or_run_together(read, mail):
    lines = written([*boot(0)[:1], died(900)], "%-m/%-d %T ").splitlines()
    [crash] = read(mail.format(*lines))
    assert places(crash) == ["x:2"]


EXCEPTION = "ERROR: Shadow exited with job exception code!"
SHORT = {
    "one failed signal": ("lost-child", missing(0)),
    "a shadow's": ("", [*missing(0, 5000), *shadows(1, 100, lived=None)]),
    "the banner's tail": ("early-stop", [(0, "** PID = 100"), *stop(40)]),
    "no child's line": ("early-stop", [(0, "Using config source: /x"), *stop(40)[::3]]),
    "a child's own stop": ("", [(0, "Using config source: /x"), stop(40)[0]]),
    "grep exception": ("shadow-storm", [(n, EXCEPTION) for n in range(6)]),
    "each exception once": (
        "",
        [each for exit in shadows(5, 4, lived=None)[::2] for each in (exit, (exit[0], EXCEPTION))],
    ),
    "no count of rejections": (
        "pool-dry",
        [(n * 60, "Out of servers - 0 jobs matched, 4844 jobs idle") for n in range(3)],
    ),
    "two users": ("pool-dry", [out_of_servers(0), out_of_servers(1, rejected=1)]),
}


@pytest.mark.parametrize("name", SHORT)
def test_a_short_excerpt_that_does_not_say_whose_log_it_is(read, name):
    codes, entries = SHORT[name]
    assert [each.code for each in read(written(entries, "%-m/%-d %T "))] == codes.split()


def test_a_line_that_a_terminal_cut_in_a_word(read):
    line = written([hung(0)])
    assert timed(read(f"{line[:43]}\n{line[43:]}")) == [("stuck-daemon", 0)]


def test_a_schedds_stop_in_a_mail_is_not_the_masters(read):
    own = written([(40, "Got SIGQUIT.  Performing fast shutdown.")])
    assert read(f"{written(boot(0, '7.4.2'))}\n==> SchedLog <==\n{own}") == []


def test_rotated_files_merge_in_any_order(read):
    logs = {
        "SchedLog": written([exiting(901), *dump()]),
        "MasterLog": written([*STORY[10:14], died(902)]),
        "MasterLog.old": written(STORY[4:10]),
        "MasterLog.20260413T110000.gz": gzip.compress(written(STORY[:4]).encode()),
    }
    early, crash = read(logs)
    assert places(early) == ["MasterLog.20260413T110000.gz:1", "MasterLog.old:1"]
    assert (crash.code, crash.subject) == ("crash-at-exit", "schedd")
    assert places(crash) == ["SchedLog:1", "SchedLog:2", "MasterLog:5"]


@pytest.mark.parametrize("names", [("a/MasterLog", "b/MasterLog"), ("MasterLog.a", "MasterLog.b")])
def test_two_masters_are_two_hosts(read, names):
    logs = dict(zip(names, (written(boot(0)), written([*stop(40, 1), died(9000)])), strict=True))
    assert [(each.code, each.subject) for each in read(logs)] == [("crash", "schedd on b")]


def test_a_truncated_archive_gives_what_it_has(read):
    packed = gzip.compress(written(STORY + [(1000 + n, f"x {n**9}") for n in range(500)]).encode())
    assert timed(read(packed[: len(packed) // 2])) == EXPECTED
    assert read.readings[0].damage == "it is cut short"


@pytest.mark.parametrize("size", [512, 700, 1111])
def test_skimming_by_block_misses_nothing(read, monkeypatch, size):
    entries = [
        *STORY,
        *shadows(6, 4, at=1000, lived=None if size > 1000 else 1),
        exiting(2000, pid=7),
        *dump(7),
        hung(3000, 8),
    ]
    lines = [line for entry in entries for line in written([entry]).splitlines()]
    text = "".join(textwrap.fill(line, 70) + "\n" for line in lines)
    whole = read(text)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    monkeypatch.setattr(scanner, "_SMALL", 300)
    assert read(text) == whole
    assert len(whole) == 5


def test_a_huge_line_is_not_held(read):
    data = gzip.compress(
        written([NOISE]).encode() + b"x" * 20_000_000 + b"\n" + written([died(5)]).encode(), 1
    )
    tracemalloc.start()
    try:
        [crash] = read(data)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert places(crash) == ["x:3"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        bytes(range(256)) * 20,
        b"Date: Mon, 13 Apr 2026 12:00:00 +0000\nMy condor pool is broken.\n",
        b"Apr 13 11:00:00 web sshd[7]: Connection closed\n04/13/26 11:00:00 GET /\n",
        b"000 (001.000.000) 04/13 11:00:00 Job submitted from host: <10.0.0.1:9618>\n...\n",
    ],
    ids=["empty", "binary", "prose", "another program", "a job's log"],
)
def test_other_files_are_not_recognised(read, data):
    assert read(data) == []
    assert not read.readings[0].recognised
