"""Strict mypy, with no plugin, accepts a right program and finds each mistake in a wrong one."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """With none of this project's settings, so that it sees the package as a user's mypy does."""
    cache = tmp_path_factory.mktemp("mypy")
    options = ["--strict", "--config-file=", f"--cache-dir={cache}", "--output=json"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "right.py", "wrong.py"],
        cwd=SAMPLES,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1) and not done.stderr, done
    found = map(json.loads, done.stdout.strip().splitlines())
    return [each for each in found if each["severity"] == "error"]


def test_a_right_program_passes(errors):
    assert [each for each in errors if each["file"] != "wrong.py"] == []


def test_each_mistake_is_reported_on_its_line(errors):
    lines = (SAMPLES / "wrong.py").read_text().splitlines()
    expected = {
        (number, match[1])
        for number, line in enumerate(lines, 1)
        if (match := re.search(r"# error: ([\w-]+)$", line))
    }
    found = {(each["line"], each["code"]) for each in errors if each["file"] == "wrong.py"}
    assert expected and found == expected
