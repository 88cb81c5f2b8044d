"""Run the distillation tutorial in the current folder: every code cell up to its results."""

import json
import runpy
import shutil
from itertools import takewhile
from pathlib import Path

GUIDES = Path(__file__).resolve().parents[1] / "nbs/guides"

shutil.copy(GUIDES / "tiny.jinja", ".")
cells = json.loads((GUIDES / "distillation.ipynb").read_text("utf-8"))["cells"]
cells = takewhile(lambda cell: not "".join(cell["source"]).startswith("## The result"), cells)
Path("tutorial.py").write_text("\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
runpy.run_path("tutorial.py", run_name="__main__")
