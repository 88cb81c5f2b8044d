"""Render nbs/ into _docs/ with Quarto.

nbdev-docs would replace each exported cell with its signature. These notebooks explain their code, so the site shows
it, with the outputs that are stored. Only nbdev's directives are taken out.
"""

import re
import shutil
import subprocess
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
STAGE, SITE = ROOT / "_proc", ROOT / "_docs"
OWN_TABLE = '<table data-quarto-disable-processing="true" class="ae-t'


for folder in (STAGE, SITE):
    shutil.rmtree(folder, ignore_errors=True)
shutil.copytree(ROOT / "nbs", STAGE, ignore=shutil.ignore_patterns(".*"))
for path in STAGE.rglob("*.ipynb"):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = re.sub(r"\A(#\|.*\n?)+", "", cell.source)
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "text/html" in data:  # Quarto would rewrite our own tables, and lose their bars and columns.
                data["text/html"] = data["text/html"].replace('<table class="ae-t', OWN_TABLE)
    notebook.cells = [cell for cell in notebook.cells if cell.source]
    nbformat.write(notebook, path)
subprocess.run(["quarto", "render", "--no-execute", "--quiet"], cwd=STAGE, check=True)
(STAGE / "_site").rename(SITE)
for page in SITE.rglob("*.html"):  # For a notebook with HTML output, Quarto adds scripts from a CDN that it never uses.
    unused = r"<script[^>]* src=\"https://[^>]*></script>|<script[^>]*>define\('jquery'.*?</script>"
    page.write_text(re.sub(unused, "", page.read_text("utf-8")), "utf-8")
