"""Every link in the README and the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    found = re.findall(r"\]\(([^)\s]+)[^)]*\)", text) + re.findall(r"(?m)^\[.+\]: +(\S+)", text)
    return [link for link in found if not re.match("[a-z]+:", link)]


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ +(.+?) *$", prose(page)):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def broken(page):
    for link in links(page):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert list(broken(page)) == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links(README)}
    assert [page.name for page in MANUAL if page not in listed] == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `hub`'s port\n# Twice\n# Twice\n```sh\n# comment [x](code.md)\n```\n"
        "[a](#the-hubs-port) [b](a.md#twice-1) [`c`](b.md) [d\ne](a.md#comment) ![f](f.png)\n"
    )
    assert list(broken(page)) == ["b.md", "a.md#comment", "f.png"]
