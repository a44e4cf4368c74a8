"""Every page fits a phone, can be reached by keyboard, and passes axe-core in both themes."""

import subprocess
from pathlib import Path

import pytest

from onward.dashboard import routes
from onward.dashboard.auth import TokenAuthorizer
from tests.dashboard import incident
from tests.dashboard.site import PAGES, routes_without
from tests.support import programs
from tests.support.marks import only_sqlite

AXE = "axe-core@4.14.1"
THEMES = ("light", "dark")
FOLDER = Path(__file__).parents[2] / ".venv-node" / AXE

# A box overflows if it is wider than the screen, or hides part of itself without a way to scroll.
OVERFLOWING = """() => [...document.querySelectorAll("html, .card, .tile, .callout, .heading")]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.outerHTML.slice(0, 80))"""
OUT_OF_REACH = """() => [...document.querySelectorAll("a[href], button, input, select, textarea, summary")]
    .filter(control => control.checkVisibility() && (control.focus(), document.activeElement !== control))
    .map(control => control.outerHTML.slice(0, 80))"""
VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .map(found => [found.id, found.nodes[0].html.slice(0, 120), found.nodes[0].failureSummary])"""


@pytest.fixture
def axe():
    """The source of axe-core, which is installed on first use."""
    script = FOLDER / "node_modules/axe-core/axe.min.js"
    if not script.exists():
        flags = ["--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([programs.require("npm"), "install", "--prefix", FOLDER, *flags, AXE], check=True)
    return script.read_text()


@only_sqlite
def test_no_page_has_a_serious_fault(project, site, serve, page, axe):
    _, paths = incident.stage(project)
    paths, faults = [*PAGES, *paths], {}
    assert routes_without(paths, routes.PAGES) == []
    signed_out = serve(project.url, authorize=TokenAuthorizer("secret", 0))
    for number, address in enumerate([*(site.address + path for path in paths), signed_out.address]):
        page.goto(address)
        page.keyboard.press("p")  # pauses live updates
        page.evaluate(axe)
        # Each page gets both themes and both widths, and the pages take turns in how these are paired.
        for theme, width in zip(THEMES[:: -1 if number % 2 else 1], (1280, 360), strict=True):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": 800})
            if found := [
                each for check in (OVERFLOWING, VIOLATIONS, OUT_OF_REACH) for each in page.evaluate(check)
            ]:
                faults[address, theme, width] = found
    assert faults == {}
