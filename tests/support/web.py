"""``staysail web`` as a real process, in front of a hub and agents of its own."""

import contextlib
import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode

from staysail._journal.orphans import discard_rings
from staysail.testing import Hub
from support.brokers import short_folder
from support.command import Command
from support.site import Site
from support.waiting import PATIENCE, eventually

TOKEN = "correct-horse-battery-staple"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Web(Command):
    def __init__(self, broker, history, *arguments, listen=0, env=None):
        fixed = "--json", "--listen", listen, "--broker", broker, "--sample-interval", 0.5
        super().__init__("web", *fixed, "--history", history, *arguments, env=env)

    @property
    def url(self):
        lines = self.await_text('/"}').so_far.splitlines()
        return json.loads(lines[0])["url"].removesuffix("/")

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)

    def ask(self, path, body=None, headers=BEARER, **query):
        """A POST if there is a body."""
        with contextlib.closing(self.connect()) as connection:
            target = f"{path}?{urlencode(query)}" if query else path
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", target, data, headers)
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read().decode())

    def items(self, what, **query):
        return self.ask(f"/api/v1/{what}", **query).json.get("items", [])

    def await_items(self, what, count=1, **query):
        eventually(lambda: len(self.items(what, **query)) >= count)
        return self.items(what, **query)


class Stand(Site):
    """For a whole module, so it keeps its state apart from any one test's."""

    def __init__(self):
        super().__init__(Hub())

    def __enter__(self):
        self.folder = self.enter_context(short_folder())
        self.callback(discard_rings, str(self.folder))
        self.enter_context(self.broker)
        return self

    def agent(self, name, **options):
        return super().agent(name, state_dir=self.folder / "agents", **options)

    def web(self, *arguments, history="history", **options):
        made = self.enter_context(
            Web(self.broker.url, self.folder / history, *arguments, **options)
        )
        self.callback(_check_output, made)
        return made


def _check_output(web):
    assert "Traceback" not in web.so_far, web.so_far
    assert TOKEN not in web.so_far
