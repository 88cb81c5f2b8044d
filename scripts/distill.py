"""Run the distillation tutorial in the current folder: every code cell but those that show the recording."""

import json
import runpy
import shutil
from pathlib import Path

GUIDES = Path(__file__).resolve().parents[1] / "nbs/guides"

shutil.copy(GUIDES / "tiny.jinja", ".")
cells = json.loads((GUIDES / "distillation.ipynb").read_text("utf-8"))["cells"]
texts = ["".join(cell["source"]) for cell in cells]
results = next(number for number, text in enumerate(texts) if text.startswith("## The result"))
code = [text for cell, text in zip(cells[:results], texts, strict=False) if cell["cell_type"] == "code"]
code += [text for text in texts[results:] if text.startswith("#| eval: false")]
Path("tutorial.py").write_text("\n\n".join(code))
runpy.run_path("tutorial.py", run_name="__main__")
