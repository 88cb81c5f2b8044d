"""What a user meets in Python: arguments in messages, lengths, reprs, and rows in place of files."""

import ast
import re
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import DEMO, lines, shared

import agenteval as ae
from agenteval.cli.flags import all_flags, as_flags
from agenteval.notices import notify

PACKAGE = Path(ae.__file__).parent
ONLY_COMMANDS = {"workflows/convert.py", "workflows/inspection.py", "workflows/splits.py"}
REPLIES = DEMO.with_name("SmolLM2-360M.jsonl")
SECRET = "not-for-logs"


def messages(tree):
    for node in ast.walk(tree):
        called = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Raise) or called in ("notify", "InputError", "AgentEvalError"):
            yield from (one for one in ast.walk(node) if isinstance(one, ast.Constant) and isinstance(one.value, str))


def test_no_message_names_a_flag():
    flags, found = all_flags(), set()
    assert {"name", "data_path", "train_output"} <= flags
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        if not name.startswith("cli/") and name not in ONLY_COMMANDS:
            for text in messages(ast.parse(path.read_text())):
                named = flags.intersection(re.findall(r"--([\w-]+)", text.value))
                found |= {f"{name}:{text.lineno} --{flag}" for flag in named}
    assert sorted(found) == []


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        ("`name=` or `overwrite=True`", "--name or --overwrite"),
        ('`on_overflow="trim"`, `limit=3`', "--on_overflow trim, --limit 3"),
        ("`data=`, `judge=`, `metric=`, `tasks='a b'`", "--data_path, --model, --primary_metric, --suite a b"),
        ("`key=`, `Remote(key=)`", "--endpoint_key (--api_key for a judge), --remote_key"),
        ('`Predictions(path="a (1)")`', "--predictions a (1)"),
        ("`parse_text_calls=False`, `data=None`", "--no_parse_text_calls, no --data_path"),
        ("`checks=`, `equivalence=`, `extends = true`, `name`", "`checks=`, `equivalence=`, `extends = true`, `name`"),
    ],
)
def test_arguments_as_flags(written, spelled):
    assert as_flags(written) == spelled


@pytest.mark.parametrize(
    ("call", "argument", "words"),
    [
        (lambda: ae.Dataset(DEMO, limit=0), "`limit=`", ["--recorded", "--limit", 0]),
        (lambda: ae.Checkpoint("c", timeout=0), "`timeout=`", ["--model_path", "c", "--timeout", 0]),
        (lambda: ae.Predictions("no").origin(), '`Predictions(path="no")`', ["--predictions", "no"]),
    ],
)
def test_an_error_has_both_spellings(cli, call, argument, words):
    with pytest.raises(ae.InputError, match=re.escape(argument)):
        call()
    done = cli("run", "--output_dir", "out", "--data_path", DEMO, *words)
    assert done.status == 2 and words[-2] in done.err and "`" not in done.err


def test_notices_name_flags_only_during_a_command(cli, capsys, monkeypatch):
    monkeypatch.setattr("agenteval.cli.commands.demo", lambda flags: notify("greedy_trials") or 0)
    assert cli("demo").err.endswith("Raise --temperature.\n")
    notify("greedy_trials")
    assert capsys.readouterr().err.endswith("Raise `temperature=`.\n")


def test_a_dataset_has_a_length_and_is_always_true():
    assert [len(ae.Dataset(DEMO)), len(ae.Dataset(DEMO, limit=5)), len(ae.Dataset([]))] == [24, 5, 0]
    assert ae.Dataset([]) and ae.Dataset("absent.jsonl")
    assert repr(ae.Dataset("absent.jsonl", limit=2)) == "Dataset(source='absent.jsonl', limit=2)"


@pytest.mark.parametrize("form", [list, iter, pd.DataFrame])
def test_predictions_as_rows_score_as_their_file_does(form):
    from_file, from_rows = ae.Predictions(REPLIES), ae.Predictions(form(lines(REPLIES)))
    assert (from_file.name, from_rows.name) == ("SmolLM2-360M", "predictions")
    one, other = ae.evaluate(DEMO, from_file, name="file"), ae.evaluate(DEMO, from_rows, name="rows")
    assert one.summary["rule_check"] == other.summary["rule_check"] and one.summary["steps"] == other.summary["steps"]


def test_the_fingerprint_of_rows_is_their_content():
    rows = lines(REPLIES)
    whole, again, fewer = (ae.Predictions(one).origin().fingerprint for one in (rows, iter(rows), rows[1:]))
    assert whole == again != fewer


@pytest.mark.parametrize("wrong", [None, 7, b"mine.jsonl", len, [], ["mine.jsonl"], [{"step": 0}]])
def test_wrong_predictions_are_an_input_error(wrong):
    with pytest.raises(ae.InputError):
        ae.evaluate(DEMO, ae.Predictions(wrong), name="wrong")


def fits(value):
    return len(repr(value)) < 1500 and repr(value).count("\n") < 15 and SECRET not in repr(value)


def test_reprs_fit_a_screen_and_hold_no_secret():
    endpoint = ae.Endpoint("m", "127.0.0.1:8000", SECRET, extra_body={"api_key": SECRET})
    remote, rows = ae.Remote("gpu1", password=SECRET), [{"message": SECRET}] * 1000
    checkpoint = ae.Checkpoint("ckpt", host=remote, vllm_args=["--x", SECRET])
    agent = ae.agent(endpoint, tools=partial(dict, token=SECRET), system="Be brief. " * 1000)
    data = ae.Dataset(rows, tools=rows, system_prompt="Be brief. " * 1000)
    assert all(map(fits, [endpoint, remote, checkpoint, agent, data, ae.Predictions(pd.DataFrame(rows))]))
    assert repr(checkpoint) == "Checkpoint(path='ckpt', host=Remote(host='gpu1'))"


def test_real_logs_fit_a_screen():
    found = ae.load_trajectories(shared("data/claude-code"))
    assert isinstance(found, list) and fits(found) and all(fits(m) for one in found for m in one.messages)
