"""Every key that a user can script against has a definition on a metric page, and every public name has help."""

import ast
import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest
from helpers import DEMO, verdict

import agenteval as ae
from agenteval.analysis.compare import COLUMNS
from agenteval.inference.scripted import ScriptedServer
from agenteval.workflows.offline import offline

NBS = Path(__file__).resolve().parents[1] / "nbs"
# What is under these keys is named by the data, or repeats the other keys.
FREE = set("intervals counts metrics settings pass_at_k pass_hat_k stops checks levels policies".split())


def keys(value):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield key.removesuffix("_unknown_as_1")
        if key not in FREE:
            yield from (name for part in (inner.values() if key == "dimensions" else [inner]) for name in keys(part))


def test_every_key_is_defined():
    cells = [cell for path in NBS.glob("metrics/*.ipynb") for cell in json.loads(path.read_text())["cells"]]
    first_columns = [line.split("|")[1] for cell in cells for line in cell["source"] if line.startswith("| `")]
    defined = set(re.findall(r"`(\w+)`", " ".join(first_columns)))
    with ScriptedServer(lambda request: verdict(3, efficiency=None)) as server:
        judged = {"eval_type": "llm_msg,llm_req", "judge": ae.Endpoint("j", server.url), "checks": {"mine": bool}}
        run = ae.evaluate(DEMO, ae.Predictions(DEMO.with_name("SmolLM2-360M.jsonl")), **judged)
    tasks = offline("tasks")
    found = {*keys(run.summary), *keys(tasks.summary), *keys(json.loads(tasks.report_path.read_text())), *COLUMNS[3:]}
    assert len(found) > 100 and found - defined == set()


def test_every_public_name_is_listed():
    page = "".join(json.loads((NBS / "00_api.ipynb").read_text())["cells"][0]["source"])
    assert [name for name in dir(ae) if f"`{name}`" not in page] == ["__version__"]


@pytest.mark.parametrize("name", [name for name in dir(ae) if name != "__version__"])
def test_help_explains_each_parameter_and_has_an_example(name):
    public = getattr(ae, name)
    text, _, example = inspect.cleandoc(public.__doc__).partition("\nExample:\n")
    is_error = inspect.isclass(public) and issubclass(public, Exception)  # It takes whatever `Exception` does.
    parameters = [] if is_error else inspect.signature(public).parameters.values()
    named = {one.name for one in parameters if not one.name.startswith("_") and one.kind is not one.VAR_KEYWORD}
    explained = set(re.findall(r"^    \*{0,2}(\w+): \S", text.partition("\nArgs:\n")[2], re.MULTILINE))
    assert named - explained == set()
    assert ast.parse(textwrap.dedent(example)).body, "The docstring must end with an `Example:` that is Python."
