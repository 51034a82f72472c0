"""The page, in Firefox, against a running monitor."""

import json
import re
import tempfile
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.net.address import TcpAddress
from latentwatch.net.http_server import GetServer, Response
from latentwatch.net.web import HttpError, fetch
from latentwatch.observation import MAX_TEXT, Source, Stream
from latentwatch.util.text import plain
from latentwatch.wire.recording import write_recording
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import sent_heartbeat
from tests.support.named_apps import with_two_alerts
from tests.support.programs import alertmanager, prometheus, wait_for, web_server
from tests.support.sidecar import serving
from tests.support.synthetic import renamed, traffic

pytestmark = pytest.mark.browser

LOCAL = TcpAddress("127.0.0.1", 0)
APP = "</bdi><img src=x onerror=window.ran=1>" + "W" * 25
PHONE, DESKTOP = 320, 1280


@pytest.fixture(scope="module")
def site():
    """A monitor with an open and a past incident, whose every name is hostile, and the other host that those name."""
    asked = []
    with (
        tempfile.TemporaryDirectory(prefix="lw") as name,
        closing(GetServer(LOCAL, lambda request: asked.append(request) or Response(200, b""), print)) as other,
    ):
        folder, baseline = Path(name), apps_baseline()
        hostile = f"\"'><script>window.ran=1</script><img src=http://{other.address}/>\u202e\x1b\n$(id) שלום  x"
        hostile = hostile.ljust(MAX_TEXT - 12, "W")
        seen = requests(120, 1, (0.3, "chat", "old")) + requests(500, 2) + requests(300, 3, (0.3, "shop", "new"))
        seen = [
            replace(one, request_id=hostile + one.request_id, source=Source(hostile), caller=hostile, time=1e9 + place)
            for place, one in enumerate(seen)
        ]
        save_baseline(renamed(baseline, {found.app.id: APP for found in baseline.apps}), folder / "base")
        write_recording(folder / "seen", seen)
        flags = ["--baseline", folder / "base", "--html", folder / "replay.html"]
        assert run(["replay", str(folder / "seen"), *map(str, flags)]) == 0
        with serving(folder, baseline=str(folder / "base"), alert_after=0) as sidecar:
            sidecar.send(seen + traffic(1, stream=Stream(hostile, hostile)))
            (incident,) = (one for one in sidecar.status()["incidents"] if one["kind"] == "traffic")
            root = f"http://{sidecar.http}/"
            pages = {
                "overview": root,
                "incident": f"{root}incidents/{incident['id']}",
                "app": f"{root}app?{urlencode({'id': incident['app']})}",
                "missing": f"{root}incidents/%3Cimg%20src=x%3E{'W' * 999}",
                "replay": (folder / "replay.html").as_uri(),
            }
            yield SimpleNamespace(**pages, id=incident["id"], found=incident["explanation"], text=hostile, asked=asked)


@pytest.fixture(scope="module")
def browser():
    from scripts.screenshot import open_browser

    with open_browser(dark=True, offline=True) as firefox:
        yield firefox


def find(browser, selector):
    return browser.find_element("css selector", selector)


def text_of(browser, selector="main"):
    return find(browser, selector).get_property("textContent")


def pasted(browser):
    from selenium.webdriver import Keys

    box = browser.execute_script("return document.body.appendChild(document.createElement('textarea'))")
    box.send_keys(Keys.CONTROL, "v")
    return box.get_property("value")


@pytest.mark.parametrize("page", ["overview", "incident", "app", "missing", "replay"])
def test_a_page_fits_every_width_and_hostile_text_stays_text(browser, site, page):
    from scripts.screenshot import resize

    browser.get(getattr(site, page))
    browser.execute_script("document.querySelectorAll('details').forEach(one => one.open = true)")
    for width in (PHONE, DESKTOP):
        resize(browser, width)
        too_wide = """return [...document.querySelectorAll('html, .card')]
            .filter(one => one.scrollWidth > one.clientWidth).map(one => one.outerHTML.slice(0, 80))"""
        assert browser.execute_script("return innerWidth") == width and browser.execute_script(too_wide) == []
    shown = text_of(browser)
    assert APP in shown and {"missing": "<img src=x>", "app": ""}.get(page, plain(site.text)) in shown
    assert not set("\u202e\x1b") & set(shown)
    loaded = (
        "return [window.ran, document.images.length, document.scripts.length, performance.getEntriesByType('resource')]"
    )
    assert browser.execute_script(loaded) == [None, 0, 1, []] and not site.asked
    assert find(browser, "body").value_of_css_property("background-color") == "rgb(17, 21, 20)"


@pytest.mark.parametrize("page", ["overview", "replay"])
def test_the_policy_would_stop_markup_that_got_through(browser, site, page):
    browser.get(getattr(site, page))
    stopped = browser.execute_async_script(
        """const [markup, done] = arguments, stopped = new Set();
        document.addEventListener('securitypolicyviolation', event => {
            if (stopped.add(event.effectiveDirective).size == 2) done([...stopped].sort());
        });
        document.body.append(document.createRange().createContextualFragment(markup));""",
        site.text,
    )
    assert stopped == ["img-src", "script-src-elem"] and not site.asked


def test_links_lead_to_each_incident_and_back_behind_a_prefix(browser, site):
    def forward(request):
        _, prefixed, rest = request.path.partition("/some/prefix/")
        url = f"{site.overview}{rest}?{urlencode(request.query)}"
        return Response(200, fetch(url), "text/html") if prefixed else Response(404, b"")

    with closing(GetServer(LOCAL, forward, print)) as proxy:
        root = f"http://{proxy.address}/some/prefix/"
        browser.get(root)
        assert "drifting" in text_of(browser, "#models") and "baseline_mismatch" in text_of(browser, "#unwatched")
        find(browser, "#open h3 a").click()
        assert browser.current_url == f"{root}incidents/{site.id}"
        assert site.found["summary"] in text_of(browser) and find(browser, ".chart circle").is_displayed()
        find(browser, ".answers a").click()
        assert "new: " in text_of(browser, "#kinds") and find(browser, ".chart .line").get_attribute("d")
        find(browser, "nav a").click()
        assert browser.current_url == root
        find(browser, "#past a").click()
        assert "recovered" in text_of(browser) and "old-" in text_of(browser, ".requests")


def test_an_unknown_incident_is_a_404_that_offers_the_open_ones(browser, site):
    with pytest.raises(HttpError, match="404"):
        fetch(site.missing)
    browser.get(site.missing)
    assert f"{site.overview}incidents/{site.id}" in browser.execute_script("return [...document.links].map(String)")


@pytest.mark.parametrize("secure", [True, False])
def test_ids_and_commands_can_be_copied_also_over_plain_http(browser, site, secure):
    browser.get(site.incident)
    if not secure:
        browser.execute_script("delete Navigator.prototype.clipboard")
    find(browser, "#steps summary").click()
    ids = [
        plain(one["id"]) for one in json.loads(fetch(f"{site.overview}api/v1/incidents/{site.id}/requests"))["requests"]
    ]
    wanted = {
        ".all": "\n".join(reversed(ids)),
        "#steps .copy button": f"latentwatch incidents accept {site.id} --http {site.overview.split('/')[2]}",
    }
    for button, text in wanted.items():
        find(browser, button).click()
        assert pasted(browser) == text


def test_the_overview_names_the_servers_own_trouble_and_is_never_cached_or_framed(short_dir):
    with serving(short_dir) as sidecar, closing(HTTPConnection(sidecar.http)) as connection:
        sidecar.send([], sent_heartbeat())
        sidecar.server.status.canary_error = "vLLM refuses the key."
        connection.request("GET", "/")
        answer = connection.getresponse()
        assert answer.headers["Cache-Control"] == "no-store"
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]
        assert b"vLLM refuses the key." in answer.read()


def test_a_wrong_address_leads_back(browser, site):
    browser.get(f"{site.incident}/")
    assert browser.current_url == site.incident
    browser.get(f"{site.overview}no/such/page")
    find(browser, "nav a").click()
    assert browser.current_url == site.overview


def press(browser, *keys):
    from selenium.webdriver import ActionChains

    ActionChains(browser).send_keys(*keys).perform()


def tab_to(browser, selector):
    """Presses Tab until that has the focus, which must then be in sight."""
    from selenium.webdriver import Keys

    for _ in range(40):
        if browser.execute_script("return document.activeElement.matches(arguments[0])", selector):
            assert browser.switch_to.active_element.value_of_css_property("outline-style") == "solid"
            return
        press(browser, Keys.TAB)
    pytest.fail(f"The keyboard never reaches {selector}.")


@pytest.mark.prometheus
def test_from_alertmanager_s_message_to_the_runbook_and_a_decision_on_a_phone_by_keyboard(browser, short_dir):
    from selenium.webdriver import Keys

    from scripts.screenshot import resize

    def shows(text):
        # A page that is being replaced gives None.
        wait_for(lambda: text in (browser.execute_script("return document.body?.textContent") or ""))
        assert browser.execute_script("return document.documentElement.scrollWidth") <= PHONE

    def choose(choice, token, then):
        tab_to(browser, "[name=token]")
        press(browser, token, Keys.ENTER)  # which alone must decide nothing
        tab_to(browser, f"[value={choice}]")
        press(browser, Keys.ENTER)
        shows(then)
        return [one.get_attribute("value") for one in browser.find_elements("css selector", "button.choice")]

    with with_two_alerts(short_dir, operator_token="0perator") as (sidecar, alerts), web_server() as (chat, posted):
        with alertmanager(short_dir, f"{chat}/slack") as (address, _), prometheus(short_dir, [sidecar.http], address):
            texts = lambda: (json.loads(body)["attachments"][0]["text"] for body in posted["/slack"])  # noqa: E731
            text = wait_for(lambda: next((one for one in texts() if "`shop`" in one and "*Details:*" in one), ""))
        assert (
            text.startswith(":red_circle: *Alert: New traffic* in `shop` on `model`\nAbout ") and "It began at" in text
        )
        resize(browser, PHONE)
        browser.get(link := re.search(r"\*Details:\* (\S+)", text)[1])
        questions = [one.text for one in browser.find_elements("css selector", ".answers dt")]
        assert questions == ["What", "Where", "Who", "Since when", "Still going on?", "How much"]
        assert "novelty" not in find(browser, "main").text

        tab_to(browser, "#runbook")
        press(browser, Keys.ENTER)
        shows("LatentwatchAbsent")
        assert browser.current_url == re.search(r"\*Runbook:\* (\S+)", text)[1]
        assert text_of(browser, ":target") == "LatentwatchTrafficDrift"
        assert min(one.size["width"] for one in browser.find_elements("css selector", "td")) > PHONE / 2
        browser.back()
        assert browser.current_url == link

        assert choose("accept", "wrong", "not the operator's token") == ["accept", "reject"]
        assert choose("accept", "0perator", "is now a part of the normal") == ["undo"]
        assert choose("undo", "0perator", "is no longer accepted") == ["accept", "reject"]
        assert choose("accept", "0perator", "is now a part of the normal") == ["undo"]
        done = [(one.what, one.incident) for one in sidecar.server.ingest.reading.actions]
        assert done == [(what, alerts["shop"]["id"]) for what in ("accept", "undo", "accept")]
