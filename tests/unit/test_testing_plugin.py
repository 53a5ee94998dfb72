"""The pytest plugin, as a user's project meets it."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"
IDLE = """
import os, sys, threading
def test_nothing_happens_unasked(request):
    assert not [name for name in request.fixturenames if name.startswith("staysail")]
    assert "STAYSAIL_BROKER" not in os.environ and threading.active_count() == 1
    loaded = {name for name in sys.modules if name.startswith("staysail.testing.")}
    assert loaded == {"staysail.testing._fixtures"}
"""


def test_the_pages_examples_pass_and_the_plugin_is_idle_until_asked(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "test_page.py").write_text("\n".join([IDLE, *examples]))
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "--basetemp", "scratch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout + done.stderr
