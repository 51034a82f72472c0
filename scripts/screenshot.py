"""Takes a picture of the monitor's page, or of one that `replay --html` wrote: `screenshot.py URL_OR_FILE`."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService

ROOT = Path(__file__).parents[1]


def open_browser(*, dark: bool = False, offline: bool = False) -> Firefox:
    """Starts a headless Firefox. An `offline` one looks up no names, so it reaches only addresses such as 127.0.0.1."""
    driver = shutil.which("geckodriver", path=f"{ROOT}/.tools/usr/bin{os.pathsep}{os.environ['PATH']}")
    if not driver:
        raise SystemExit("geckodriver is not installed; `make setup` installs it, with Firefox.")
    options = FirefoxOptions()
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
    options.set_preference("network.dns.disabled", offline)
    options.set_preference("network.proxy.type", 0)
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    return Firefox(options, FirefoxService(driver))


def resize(browser: Firefox, width: int, height: int = 800, scale: float = 1.0) -> None:
    """Sets the size of the page itself, since no window can be as narrow as a phone."""
    viewport = {"width": width, "height": height}
    browser.browsing_context.set_viewport(browser.current_window_handle, viewport=viewport, device_pixel_ratio=scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", help="a URL or an HTML file")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/page.png")
    parser.add_argument("--width", type=int, default=1100)
    parser.add_argument("--height", type=int, help="by default, the whole page's")
    parser.add_argument("--scale", type=float, default=1.5)
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    url = options.page if "://" in options.page else Path(options.page).resolve(strict=True).as_uri()
    with open_browser(dark=options.dark, offline=url.startswith(("file:", "http://127."))) as browser:
        resize(browser, options.width)
        browser.get(url)
        height = options.height or browser.execute_script("return document.body.offsetHeight + 1")
        resize(browser, options.width, height, options.scale)
        options.out.write_bytes(browser.get_screenshot_as_png())


if __name__ == "__main__":
    main()
