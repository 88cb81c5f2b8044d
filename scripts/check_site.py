"""Check the built site.

Every link and anchor exists, the math renders, search works, nothing is fetched, and pages are readable on a phone
and in dark mode.
"""

import shutil
import sys
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright

SITE = Path(__file__).resolve().parents[1] / "_docs"
# Colours are mixed on a canvas, since backgrounds can be translucent. The contrast ratio is that of WCAG 2.
DARK_MODE_FAULTS = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = colours => {
        for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(value => (value / 255) ** 2.2);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };
    const behind = one => one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : [];
    const faults = [];
    for (const part of ["main", "#quarto-sidebar"])
        if (luminance(behind(document.querySelector(part))) > 0.1) faults.push(`${part} has a light background`);
    for (const one of document.body.querySelectorAll("*")) {
        const text = [...one.childNodes].find(node => node.nodeType == Node.TEXT_NODE && node.data.trim());
        if (!text || !one.checkVisibility()) continue;
        const colours = behind(one), pair = [luminance(colours), luminance([...colours, getComputedStyle(one).color])];
        if ((Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 3)
            faults.push(`"${text.data.trim().slice(0, 40)}" has too little contrast`);
    }
    return faults;
}"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Page(HTMLParser):
    def __init__(self, path: Path):
        super().__init__()
        self.ids, self.links, self.fetched = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.ids.add(given.get("id"))
        if tag == "script" and urlsplit(given.get("src", "")).netloc:
            self.fetched.append(given["src"])
        self.links += [given[name] for name in ("href", "src") if given.get(name)]


def broken_links():
    pages = {path: Page(path) for path in SITE.rglob("*.html")}
    for path, page in pages.items():
        yield from (f"{path.relative_to(SITE)} fetches {url}" for url in page.fetched)
        for link in map(urlsplit, page.links):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            unknown_anchor = link.fragment and target in pages and unquote(link.fragment) not in pages[target].ids
            if not link.scheme and (not target.exists() or unknown_anchor or target.suffix in (".md", ".ipynb")):
                yield f"{path.relative_to(SITE)}: {link.geturl()}"


def broken_math():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        for path in [*SITE.glob("metrics/[0-5]*.html"), *SITE.glob("stats/0[1345]*.html")]:
            page.goto(path.as_uri())
            widths = page.eval_on_selector_all("math", "all => all.map(one => one.getBoundingClientRect().width)")
            if not widths or not all(widths) or page.locator("span.math").count():
                yield f"{path.relative_to(SITE)}: its math does not render"


def broken_in_dark_mode():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, color_scheme="dark")
        for path in [path for folder in (".", "guides", "metrics", "views") for path in (SITE / folder).glob("*.html")]:
            page.goto(path.as_uri())
            page.evaluate("document.getAnimations().forEach(transition => transition.finish())")
            for fault in page.evaluate(DARK_MODE_FAULTS)[:3]:
                yield f"{path.relative_to(SITE)}: in dark mode, {fault}"


def broken_on_a_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, flags = f"http://127.0.0.1:{server.server_port}", ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(url)
        page.locator(".aa-Input").first.fill("confidence interval")
        page.locator(".search-result-link[href*=uncertainty]").first.wait_for()
        page.set_viewport_size({"width": 390, "height": 800})
        for path in [*SITE.glob("guides/*.html"), *SITE.glob("metrics/*.html")]:
            page.goto(f"{url}/{path.relative_to(SITE)}")
            if page.evaluate("document.documentElement.scrollWidth") > 390:
                yield f"{path.relative_to(SITE)}: it scrolls sideways on a phone"
    server.shutdown()


if __name__ == "__main__":
    faults = (
        [*broken_links(), *broken_math(), *broken_in_dark_mode(), *broken_on_a_server()]
        if (SITE / "index.html").exists()
        else ["There is no site."]
    )
    sys.exit("\n".join(faults) or None)
