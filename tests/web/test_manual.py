"""The examples in the pages on the web console, run from the pages themselves."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import staysail
from staysail._web import views
from support.web import Stand

DOCS = Path(__file__).parents[2] / "docs"


class Queue(staysail.Managed, schema="acme.queue"):
    @staysail.method
    def pause(self) -> str:
        return "paused"


def block(language, holding):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / "web.md").read_text(), re.M | re.S)
    (one,) = [each for each in found if holding in each]
    return one


@pytest.mark.skipif(not all(map(shutil.which, ["curl", "openssl"])), reason="no curl or openssl")
def test_a_token_is_made_and_a_method_called_with_it(monkeypatch):
    def shell(text):
        return subprocess.check_output(["sh", "-ec", text], env=os.environ | {"no_proxy": "*"})

    make_token, start = block("sh", "openssl").splitlines()
    with Stand() as stand:
        monkeypatch.chdir(stand.folder)
        shell(make_token)
        web = stand.web(*start.removeprefix("staysail web").split())
        stand.agent("worker").add(Queue())
        bearer = {"Authorization": f"Bearer {Path('token').read_text().strip()}"}
        web.await_items("objects", schema="acme.queue", headers=bearer)
        answer = shell(block("sh", "curl").replace("http://127.0.0.1:8672", web.url))
    assert json.loads(answer) == json.loads(block("json", "paused"))


def test_the_entry_point_of_a_view_is_in_the_group_that_is_read():
    assert list(tomllib.loads(block("toml", "queues"))["project"]["entry-points"]) == [views.GROUP]
