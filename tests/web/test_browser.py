"""The pages, in real Chromium. It is one module, since Playwright keeps a loop on this thread."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

import staysail
from staysail_plugins.condor.model import Slot, Submitter
from support.acme import JobFailed, Queue
from support.hostile_agent import MARKUP
from support.services import go_without
from support.waiting import PATIENCE
from support.web import TOKEN, Stand

NAME, ODD_KEY = "site/worker@ams", "a/../b?c#d&e=%2F+ é\n"
OFFLINE = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
ACTING = {"env": {"STAYSAIL_WEB_TOKEN": TOKEN}}


class Gamble(staysail.Managed, schema="acme.gamble"):
    @staysail.method
    def toss(self) -> None:
        raise staysail.OutcomeUnknownError("lost-coin", "the coin rolled away")


@pytest.fixture(scope="module")
def stand():
    with Stand() as made:
        made.site = made.web("--allow-actions", "--anonymous-read", **ACTING)
        command = [sys.executable, "-m", "support.hostile_agent", made.broker.anonymous_url]
        hostile = made.enter_context(subprocess.Popen(command, cwd=Path(__file__).parents[1]))
        made.callback(hostile.kill)
        made.worker = agent = made.agent(NAME, labels={"site": "ams"})
        made.queue = agent.add(Queue(name=ODD_KEY, jobs=1000, token="hunter2"))
        for number in range(60):
            agent.add(Queue(name=f"q{number:02}", jobs=number))
        for each in Gamble(), Submitter(name="kim@pool", schedd_name="s", held_jobs=3):
            agent.add(each)
        for number, state in enumerate(("Claimed", "Claimed", "Unclaimed")):
            agent.add(Slot(name=f"slot{number}", state=state))
        yield made


@pytest.fixture(scope="module")
def browser(stand):
    program = os.environ.get("STAYSAIL_TEST_CHROMIUM") or shutil.which("chromium")
    if not program:
        missing = "Chromium is not on PATH, and STAYSAIL_TEST_CHROMIUM is not set"
        go_without("Chromium", missing)
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE.split())


@pytest.fixture(scope="module")
def tab(stand, browser):
    """Signed in. A new context costs a second, so the tests share this one."""
    page = browser.new_page(base_url=stand.site.url)
    page.set_default_timeout(PATIENCE * 1000)
    page.goto("/login")
    page.get_by_label("The token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    stand.site.await_items("objects", 61, schema="acme.queue")
    return page


@pytest.fixture
def page(tab):
    """A script's error, or anything that the content security policy blocks, fails the test."""
    faults = []

    def on_console(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def on_error(error):
        faults.append(error)

    tab.on("console", on_console)
    tab.on("pageerror", on_error)
    tab.set_viewport_size({"width": 1100, "height": 600})
    yield tab
    tab.remove_listener("console", on_console)
    tab.remove_listener("pageerror", on_error)
    assert not faults


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def open_queue(page):
    page.goto(f"/objects?{urlencode({'schema': 'acme.queue', 'where': 'depth>999'})}")
    page.locator("tbody a").first.click()


def review(page, form, **typed):
    card = page.locator("#actions details", has=page.locator("summary", has_text=form))
    card.locator("summary").click()
    for name, text in typed.items():
        card.locator(f'[name="value:{name}"]').fill(text)
    card.get_by_role("button").click()


def run(page, outcome):
    page.locator("button[value=run]").click()
    expect(page.locator("h1")).to_have_text(outcome)


def test_a_finding_arrives_live_and_leads_to_what_came_before(stand, page):
    page.goto("/?q=site%3Dams")
    page.keyboard.press("/")
    page.keyboard.type("half")
    stand.worker.emit(JobFailed(job="the cause"))
    stand.worker.raise_finding("stuck", "nothing moves", severity="error", evidence=["exhibit A"])
    expect(page.locator("#findings h3")).to_have_text(["nothing moves"])
    expect(page.get_by_role("searchbox")).to_be_focused()
    assert "half" in page.get_by_role("searchbox").input_value()

    link(page, "What happened before").click()
    expect(page.locator("tbody")).to_contain_text("the cause")
    page.get_by_label("Text").fill("no such words")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("No stored event matches")
    stand.worker.clear_finding("stuck")


def test_a_table_is_sorted_paged_and_filtered_with_no_script(stand, browser):
    page = browser.new_page(base_url=stand.site.url, java_script_enabled=False)
    stand.site.await_items("objects", 61, schema="acme.queue")
    page.goto(f"/agent?{urlencode({'name': NAME})}")
    link(page, "acme.queue").click()
    names = page.locator("tbody td:first-child")
    expect(names).to_have_count(50)
    link(page, "depth").click()
    expect(names.first).to_have_text("q00")
    link(page, "depth").click()
    link(page, "Next").click()
    expect(names).to_have_text([f"q{n:02}" for n in range(10, -1, -1)])
    page.get_by_label("Where").fill("depth<2")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["q01", "q00"])
    expect(page.locator("tbody")).to_contain_text("100 jobs")
    page.get_by_label("Where").fill("dpeth<2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("dpeth")
    page.close()


def test_a_call_is_confirmed_runs_once_and_is_audited(stand, page):
    open_queue(page)
    review(page, "purge", older_than="soon")
    expect(page.locator("label .trouble")).to_have_text("expected a number")
    page.get_by_label("older_than").fill("1.5")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Confirm")
    assert stand.queue.purges == []
    run(page, "Done")
    page.reload()
    page.evaluate("fetch(location, {method: 'POST', body: 'answer=run'}).then(() => 0)")
    expect(page.locator("#outcome")).to_have_text("1")
    assert stand.queue.purges == [1.5]
    link(page, "See the audit events").click()
    expect(page.locator("tbody")).to_contain_text("via: web")


def test_not_run_failed_and_unknown_differ_and_secrets_stay_out(stand, page):
    open_queue(page)
    assert page.locator('[name="value:password"]').get_attribute("type") == "password"
    review(page, "log_in", password="swordfish")
    expect(page.locator("h1")).to_have_text("Confirm")
    seen = page.content() + page.url
    run(page, "Failed")
    seen += page.content()
    open_queue(page)
    review(page, "Set properties", limit="many", token="swordfish")
    expect(page.locator("label .trouble")).to_have_text("expected a whole number")
    assert not re.search("swordfish|hunter2", seen + page.content() + page.url)
    page.get_by_label("limit").fill("7")
    page.keyboard.press("Enter")
    run(page, "Done")
    assert (stand.queue.limit, stand.queue.token) == (7, "hunter2")

    gamble = f"/object?{urlencode({'agent': NAME, 'schema': 'acme.gamble'})}"
    page.goto(gamble)
    review(page, "toss")
    run(page, "Outcome unknown")
    page.goto(gamble)
    review(page, "toss")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_have_text("Not run")


def test_an_update_keeps_focus_scroll_and_a_half_typed_form(stand, page):
    open_queue(page)
    page.locator("summary", has_text="purge").click()
    field = page.get_by_label("older_than")
    field.fill("12")
    top = field.bounding_box()["y"]
    stand.queue.handled.inc(4321)
    expect(page.locator("#values")).to_contain_text("4321 jobs")
    expect(page.locator("figure", has_text="handled")).to_contain_text("rate, jobs/s")
    expect(field).to_be_focused()
    assert (field.input_value(), field.bounding_box()["y"]) == ("12", pytest.approx(top, abs=2))
    assert page.evaluate("scrollY") > 0


def test_whatever_an_agent_sends_stays_text(stand, page):
    def is_text(*words):
        for word in words:
            expect(page.locator("main")).to_contain_text(word + MARKUP)
        assert page.locator(".pwned, main img, main script").count() == 0

    stand.site.await_items("objects", 3, schema="foreign.lamp" + MARKUP)
    page.goto("/?q=evil")
    is_text("evil", "text")
    link(page, "evil" + MARKUP).click()
    is_text("evil", "foreign", "foreign.lamp", "text")
    link(page, "foreign.lamp" + MARKUP).click()
    is_text("hall", "W")
    link(page, "hall" + MARKUP).click()
    is_text("hall", "room", "watts", "mode", "dim", "by")
    assert MARKUP in page.title()
    review(page, "samples")
    run(page, "Done")
    is_text("samples")
    assert "pwned" in page.locator("#outcome").inner_text()
    link(page, f"foreign.lamp{MARKUP} hall{MARKUP}").click()
    page.locator("summary", has_text="Set properties").click()
    page.locator("select").select_option(index=1)
    page.get_by_role("button", name="Review").first.click()
    run(page, "Not run")
    is_text("bad-argument", "mode", "text")
    for path in "/objects", f"/events?{urlencode({'agent': 'evil' + MARKUP})}":
        page.goto(path)
        is_text("foreign.lamp" if path == "/objects" else "room")
    page.goto(f"/agent?{urlencode({'name': 'nobody' + MARKUP})}")
    is_text("nobody")


def test_the_condor_plugin_contributes_its_overview(stand, page):
    page.goto("/")
    link(page, "HTCondor").click()
    expect(page.locator(".tiles").first.locator(".card")).to_have_text(["2 Claimed", "1 Unclaimed"])
    link(page, "kim@pool").click()
    expect(page.locator("#values")).to_contain_text("held_jobs")


def test_pages_fit_a_phone_follow_the_theme_and_take_the_keyboard(page):
    page.set_viewport_size({"width": 360, "height": 640})
    lone = urlencode({"agent": NAME, "schema": "staysail.process"})
    for path in "/objects?schema=acme.queue", f"/object?{lone}", "/events", "/":
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    for theme, colour in ("dark", "rgb(14, 20, 27)"), ("light", "rgb(244, 246, 249)"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator("body")).to_have_css("background-color", colour)
    for key in "Tab", "Enter", "Tab":
        page.keyboard.press(key)
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_losing_the_broker_or_the_server_is_said_and_the_data_stays(stand, page):
    """Last, since it takes the module's servers away."""
    open_queue(page)
    stand.broker.kill()
    expect(page.locator("#no-broker")).to_contain_text("The broker is out of reach")
    expect(page.locator("h1 .pill")).to_have_text("stale")
    expect(page.locator("rect.outage").first).to_be_attached()
    stand.site.signal(signal.SIGTERM).ends(0)
    expect(page.locator("#cut-off")).to_contain_text("The web server is out of reach")
    expect(page.locator("#values")).to_contain_text("1000")

    stand.broker.start()
    stand.web("--anonymous-read", listen=stand.site.url.removeprefix("http://"), **ACTING)
    expect(page.locator(".banner:visible, h1 .pill")).to_have_count(0)
