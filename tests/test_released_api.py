"""What release 0.1.0 offered is still there. Additions pass; removals and changes fail.

`released_api.json` is what `snapshot` gave under that release, and is never regenerated.
"""

import argparse
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import call, checkpoint, save, says

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "released_api.json").read_bytes())
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "_repr_html_"}
# The one default that changed on purpose, as CHANGELOG.md says: a new run trims, and a stored one keeps its rule.
for of_function in RELEASED["functions"].values():
    if "on_overflow" in of_function:
        of_function["on_overflow"] = "keyword-only = None"
for of_command in RELEASED["commands"].values():
    if "--on_overflow" in of_command:
        of_command["--on_overflow"]["default"] = None


def parameters(function):
    """Each public parameter's kind, position and default, as a line of text."""
    found = {}
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        text = one.kind.description + f" {place}" * (one.kind <= one.POSITIONAL_OR_KEYWORD)
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            text += ", required" if one.default is one.empty else f" = {one.default!r}"
        if not one.name.startswith("_"):
            found[one.name] = text
    return found


def assert_takes(function, released, name):
    now = parameters(function)
    assert {key: now.get(key) for key in released} == released, name
    assert not [key for key in now.keys() - released.keys() if now[key].endswith("required")], name


def functions():
    """The public functions and classes. Errors take whatever `Exception` does."""
    public = {name: getattr(ae, name) for name in dir(ae) if not name.startswith("_")}
    return {name: one for name, one in public.items() if not name.endswith("Error")}


@pytest.fixture
def objects(five_steps, fake_vllm):
    """One of every object that a user makes or is given."""
    shutil.copytree(HERE / "format_v1_functions", "old")
    run, report, seen = ae.load_run("old", "judged"), ae.load_run("old", "agent-tasks"), []
    row = {"trajectory_id": "t", "step": 0, "message": says([call("Read", path="a")])}
    predictions = ae.Predictions(save(Path("mine.jsonl"), [row]))
    ae.evaluate(five_steps, predictions, checks={"spy": lambda step: seen.append(step)})
    with ae.serve(checkpoint(Path("sft/checkpoint-1"))) as server, ScriptedServer(lambda request: "") as scripted:
        endpoint = ae.Endpoint("scripted", scripted.url)
    return {
        "AgentEvalError": ae.AgentEvalError("Stopped."),
        "InputError": ae.InputError("Wrong."),
        "Attempt": ae.Attempt("42"),
        "Checkpoint": ae.Checkpoint("sft/checkpoint-1"),
        "Dataset": ae.Dataset(five_steps),
        "Endpoint": endpoint,
        "Equivalence": ae.Equivalence(),
        "Judge": ae.Judge(endpoint),
        "Predictions": predictions,
        "Recorded": ae.Recorded(),
        "Remote": ae.Remote("127.0.0.1"),
        "Task": ae.Task("t", "Go"),
        "Verdict": ae.Verdict("pass"),
        "Agent": ae.agent(endpoint),
        "Run": run,
        "TaskReport": report,
        "Recommendation": ae.recommend(run, ae.load_run("old", "checked")),
        "Calibration": ae.calibrate(run),
        "Sweep": ae.sweep(five_steps, "sft"),
        "Explorer": ae.explore(run),
        "Server": server,
        "Estimate": ae.rate_interval([1, 2], [3, 3]),
        "Difference": ae.paired_difference([0, 1, 0], [1, 1, 1], "abc"),
        "Kappa": ae.cohens_kappa([0, 1, 0], [0, 1, 1]),
        "Trajectory": (trajectory := ae.load_trajectories(five_steps)[0]),
        "Message": trajectory.messages[0],
        "a check's step": seen[0],
        "a check's call": seen[0].calls[0],
        "a check's message": seen[0].candidate,
    }


def tables():
    shutil.copytree(HERE / "format_v1_functions", "tables")
    judged, checked, tasks = (ae.load_run("tables", name) for name in ("judged", "checked", "agent-tasks"))
    best, calibration = ae.recommend(judged, checked), ae.calibrate(judged)
    return {
        "steps, judged": judged.steps,
        "steps, checked": checked.steps,
        "steps, tasks": tasks.steps,
        "calls": judged.calls,
        "requests": judged.requests,
        "attempts": tasks.attempts,
        "slices": judged.slices("tool"),
        "slices, tasks": tasks.slices("level"),
        "compare": ae.compare(judged, checked),
        "compare, sliced": ae.compare(judged, checked, by="repo"),
        "Recommendation.values": best.values,
        "Recommendation.differences": best.differences,
        "Calibration.table": calibration.table,
        "Calibration.disagreements": calibration.disagreements,
        "Explorer.selection": ae.explore(judged).selection,
        "Explorer.selection, tasks": ae.explore(tasks).selection,
    }


def columns(table):
    return [*filter(None, table.index.names), *table.columns]


@pytest.fixture
def commands(cli, monkeypatch):
    """The flags of each command, read from the parser that prints the help."""
    parsers = []
    with monkeypatch.context() as patch:
        patch.setattr(argparse.ArgumentParser, "print_help", lambda parser: parsers.append(parser))
        for command in RELEASED["commands"]:
            assert cli(*command.split()[1:], "--help").status == 0, command
    return {command: flags(parser) for command, parser in zip(RELEASED["commands"], parsers, strict=True)}


def flags(parser):
    return {
        name: {
            "default": one.default,
            "required": one.required,
            "takes": [getattr(one.type, "__name__", "str"), one.nargs, one.const],
            "repeats": isinstance(one, argparse._AppendAction),
            "choices": sorted(one.choices or ()),
        }
        for one in parser._actions
        for name in one.option_strings or [one.dest]
    }


def snapshot(objects, commands):
    def members(one):
        theirs = dir(sys.modules["ipywidgets"].VBox()) if type(one).__name__ == "Explorer" else dir(Exception())
        names = {*dir(one), *(one if isinstance(one, ae.TaskReport) else ())} - set(theirs)
        return sorted(name for name in names if name in PROTOCOLS or not name.startswith("_"))

    def methods(one):
        own = (name for name in members(one) if inspect.isfunction(getattr(type(one), name, None)))
        return {name: parameters(getattr(one, name)) for name in own if not name.startswith("_")}

    return {
        "names": dir(ae),
        "functions": {name: parameters(one) for name, one in functions().items()},
        "attributes": {name: members(one) for name, one in objects.items()},
        "methods": {name: methods(one) for name, one in objects.items() if methods(one)},
        "columns": {name: columns(table) for name, table in tables().items()},
        "commands": commands,
    }


def test_names():
    assert [name for name in RELEASED["names"] if name not in dir(ae) or not hasattr(ae, name)] == []
    assert issubclass(ae.TaskReport, ae.Run)
    assert issubclass(ae.InputError, ae.AgentEvalError) and issubclass(ae.InputError, ValueError)


@pytest.mark.parametrize("name", [name for name in RELEASED["functions"] if name in RELEASED["names"]])
def test_parameters(name):
    assert_takes(functions()[name], RELEASED["functions"][name], name)


def test_attributes_and_methods(objects):
    wanted = [(kind, name) for kind, names in RELEASED["attributes"].items() for name in names]
    wanted.remove(("TaskReport", "requests"))  # Reading it raises, since this run has no request verdicts.
    assert [(kind, name) for kind, name in wanted if not hasattr(objects[kind], name)] == []
    for kind, methods in RELEASED["methods"].items():
        for name, released in methods.items():
            if (kind, name) == ("Remote", "run"):  # No user doc showed it. It now takes a socket as well as a port.
                continue
            assert_takes(getattr(objects[kind], name), released, f"{kind}.{name}")


def test_columns():
    now = {name: columns(table) for name, table in tables().items()}
    assert [(name, one) for name, old in RELEASED["columns"].items() for one in old if one not in now[name]] == []


def test_flags(commands):
    for command, released in RELEASED["commands"].items():
        now = commands[command]
        for flag, old in released.items():
            assert flag in now, (command, flag)
            assert now[flag] | {"choices": old["choices"]} == old, (command, flag)
            assert not now[flag]["choices"] or set() < set(old["choices"]) <= set(now[flag]["choices"]), (command, flag)
        assert not [flag for flag in now.keys() - released.keys() if now[flag]["required"]], command


def test_run_eval_is_the_run_command():
    done = subprocess.run([sys.executable, "-m", "agenteval.run_eval", "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--data_path" in done.stdout
