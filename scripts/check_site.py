"""Check the built site: every link and anchor exists, and the math renders with no network."""

import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright

SITE = Path(__file__).resolve().parents[1] / "_docs"


class Page(HTMLParser):
    def __init__(self, path: Path):
        super().__init__()
        self.ids, self.links = set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.ids.add(given.get("id"))
        self.links += [given[name] for name in ("href", "src") if given.get(name)]


def broken_links():
    pages = {path: Page(path) for path in SITE.rglob("*.html")}
    for path, page in pages.items():
        for link in map(urlsplit, page.links):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            unknown_anchor = link.fragment and target in pages and unquote(link.fragment) not in pages[target].ids
            if not link.scheme and (not target.exists() or unknown_anchor or target.suffix in (".md", ".ipynb")):
                yield f"{path.relative_to(SITE)}: {link.geturl()}"


def broken_math():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        for path in [*SITE.glob("metrics/[1-5]*.html"), *SITE.glob("stats/0[1345]*.html")]:
            page.goto(path.as_uri())
            widths = page.eval_on_selector_all("math", "all => all.map(one => one.getBoundingClientRect().width)")
            if not widths or not all(widths) or page.locator("span.math").count():
                yield f"{path.relative_to(SITE)}: its math does not render"


if __name__ == "__main__":
    faults = [*broken_links(), *broken_math()] if (SITE / "index.html").exists() else ["There is no site."]
    sys.exit("\n".join(faults) or None)
