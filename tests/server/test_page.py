"""The page, in Firefox, against a running monitor."""

import tempfile
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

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
        seen = requests(120, 1, (0.3, "chat", "old")) + requests(500, 2) + requests(150, 3, (0.3, "shop", "new"))
        seen = [
            replace(one, request_id=hostile + one.request_id, source=Source(hostile), time=1e9 + place)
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


@pytest.mark.parametrize("page", ["overview", "incident", "missing", "replay"])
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
    assert APP in shown and ("<img src=x>" if page == "missing" else plain(site.text)) in shown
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
        return Response(200, fetch(site.overview + rest), "text/html") if prefixed else Response(404, b"")

    with closing(GetServer(LOCAL, forward, print)) as proxy:
        root = f"http://{proxy.address}/some/prefix/"
        browser.get(root)
        assert "drifting" in text_of(browser, "#models") and "baseline_mismatch" in text_of(browser, "#unwatched")
        find(browser, "#open h3 a").click()
        assert browser.current_url == f"{root}incidents/{site.id}"
        assert site.found["summary"] in text_of(browser) and find(browser, ".chart circle").is_displayed()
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
    ids = list(map(plain, site.found["request_ids"]))
    wanted = {
        ".copy button": ids[0],
        ".all": "\n".join(ids),
        "#steps button": f"latentwatch incidents accept {site.id}",
    }
    for button, text in wanted.items():
        find(browser, button).click()
        assert pasted(browser) == text


def test_the_overview_names_the_servers_own_trouble_and_is_never_cached_or_framed(short_dir):
    with serving(short_dir) as sidecar, closing(HTTPConnection(sidecar.http)) as connection:
        sidecar.server.status.canary_error = "vLLM refuses the key."
        connection.request("GET", "/")
        answer = connection.getresponse()
        assert answer.headers["Cache-Control"] == "no-store"
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]
        assert b"vLLM refuses the key." in answer.read()
