"""Training data out: convert --to, and mine."""

import gzip
import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import DEMO, call, in_vllms_python, lines, save, says, shared, trajectory

import agenteval as ae
from agenteval.export import trainers
from agenteval.formats.messages import read_call

TRAINERS = ["trl", "llamafactory", "ms-swift"]
# The other two pin packages that vLLM cannot share. Give a folder with an environment named after each to test them.
ENVIRONMENTS = os.environ.get("AGENTEVAL_TEST_TRAINERS")


def calls_of(source):
    steps = (t.messages[t.positions()[n]] for t in ae.load_trajectories(source, keep_copies=True) for n in t.chosen())
    return [[(one.name, one.arguments) for one in map(read_call, step.tool_calls)] for step in steps]


def written_calls(text):
    found = re.findall(r'<tool_call>\n(\{"name": "[^\n]*)\n</tool_call>', text)
    return [(one["name"], one["arguments"]) for one in map(json.loads, found)]


@pytest.fixture
def strong_run():
    return ae.evaluate(shared("data/opus-testset.jsonl"), ae.Predictions(shared("data/strong-predictions.jsonl")))


@pytest.mark.parametrize("to", TRAINERS if ENVIRONMENTS else ["trl"])
def test_the_trainers_own_loader_keeps_every_step_and_encodes_arguments_once(cli, to, strong_run):
    logs = shared("data/claude-code")
    assert cli("convert", logs, "--output", "whole.jsonl", "--to", to, "--max_tokens", 16000).status == 0
    settings = {"to": to, "max_tokens": 8000, "levels": ["different"]}
    mined = {kind: ae.mine(strong_run, f"{kind}.jsonl", kind, **settings) for kind in ("sft", "dpo")}
    files = {kind: str(Path(f"{kind}.jsonl").absolute()) for kind in ("whole", "sft", "dpo")}
    given = {"trainer": to, "files": files, "template": str(shared("data/templates/qwen2.5.jinja"))}
    got = in_vllms_python("loaders.py", given, ENVIRONMENTS and Path(ENVIRONMENTS, to, "bin/python"))
    steps = calls_of(logs)
    assert sum(row["all"].count("<|im_start|>assistant") for row in got["whole"]) == len(steps) == 423
    assert [one for row in got["whole"] for one in written_calls(row["all"])] == [one for step in steps for one in step]
    if to == "ms-swift":
        assert 380 < sum(len(written_calls(row["learnt"])) for row in got["whole"]) < 398
    for kind, rows in mined.items():
        assert len(got[kind]) == len(rows) > 3
        for row, (_, step) in zip(got[kind], rows.iterrows(), strict=True):
            sample = strong_run.step(step.trajectory_id, step.step)
            sides = {"learnt": sample.reference} | ({"rejected": sample.reply} if kind == "dpo" else {})
            for side, message in sides.items():
                assert written_calls(row[side]) == [(c.name, c.arguments) for c in map(read_call, message.tool_calls)]


@pytest.mark.parametrize("to", TRAINERS)
@pytest.mark.parametrize("limit", [None, 6000])
def test_each_step_is_written_once_and_no_row_is_too_long(cli, to, limit):
    source = shared("data/opus-testset.jsonl")
    done = cli("convert", source, "--output", "train.jsonl", "--to", to, *(["--max_tokens", limit] if limit else []))
    rows, left_out = lines("train.jsonl"), re.search(r"Rows left out.*: (\d+)", done.out)
    turns = [turn for row in rows for turn in row.get("conversations", ())]
    assert all((turn["from"] in ("human", "observation")) == (n % 2 == 0) for n, turn in enumerate(turns))
    assert f"with {403 - int(left_out[1] if left_out else 0)} steps" in done.out
    if limit:
        assert max(len(json.dumps(row, ensure_ascii=False).encode()) for row in rows) < limit * 3 * 1.15
    elif to != "ms-swift":
        assert calls_of("train.jsonl") == calls_of(source)


def test_a_failed_step_is_masked_where_the_trainer_can(cli):
    row = trajectory("t", [call("Edit", old="a")], [call("Edit", old="b")], "Done.")
    row["messages"][2]["content"] = "<tool_use_error>String not found"
    save(Path("a.jsonl"), [row])
    assert "history only, masked: 1" in cli("convert", "a.jsonl", "--output", "s.jsonl", "--to", "ms-swift").out
    assert calls_of("s.jsonl") == [[("Edit", {"old": "b"})], []]
    assert "trl cannot mask and will learn: 1" in cli("convert", "a.jsonl", "--output", "t.jsonl", "--to", "trl").out


def test_a_split_keeps_the_test_part_ours_and_adds_to_the_side_file(cli):
    Path("dataset_info.json").write_text('{\n"mine": {"file_name": "mine.json"}\n}')
    flags = ["convert", DEMO, "--output", "test.jsonl.gz", "--train_output", "train.jsonl", "--to", "llamafactory"]
    assert cli(*flags).status == 0 and cli(*flags).status == 2
    assert list(json.loads(Path("dataset_info.json").read_text())) == ["mine", "train"]
    assert b'"tool_calls"' in gzip.decompress(Path("test.jsonl.gz").read_bytes())
    assert "\n0 of 2 test" in cli("inspect", "test.jsonl.gz", "--train_data", "train.jsonl").out
    assert "\n22 of 24 test" in cli("inspect", DEMO, "--train_data", "train.jsonl").out


def test_a_failed_write_leaves_no_file(cli, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(trainers._WRITERS, "llamafactory", full)
    done = cli("convert", DEMO, "--output", "test.jsonl", "--train_output", "train.jsonl", "--to", "llamafactory")
    assert done.status == 1 and not list(Path().iterdir())


@pytest.fixture
def mixed_run():
    reference = [[call("Read", path=f"{name}.py")] for name in "abcdef"]
    row = trajectory("t", *reference)
    row["messages"][14]["content"] = "<tool_use_error>File does not exist"
    wrong = [call("Bash", command="git push")]
    replies = [wrong, [call("Bash", command="cat b.py")], [call("Read", '{"path": ')], reference[3], wrong, "I wi"]
    rows = [{"trajectory_id": "t", "step": n, "message": says(reply)} for n, reply in enumerate(replies)]
    rows[5]["finish_reason"] = "length"
    return ae.evaluate(save(Path("data.jsonl"), [row]), ae.Predictions(rows), "out", name="first")


def test_only_real_mistakes_are_mined(mixed_run, capsys):
    assert list(ae.mine(mixed_run, "mistakes.jsonl", "dpo").step) == [2]
    assert list(ae.mine(mixed_run, "pairs.jsonl", "dpo", levels=["different"]).step) == [0, 2]
    first, second = lines("pairs.jsonl")
    assert first["rejected"][0]["tool_calls"][0]["function"] == {"name": "Bash", "arguments": {"command": "git push"}}
    assert '"arguments": {"path": }' in second["rejected"][0]["content"] and len(second["prompt"]) == 7
    assert "own call went wrong: 1" in (said := capsys.readouterr().err) and "cut off: 1" in said
    with pytest.raises(ae.InputError, match="exists already"):
        ae.mine(mixed_run, "pairs.jsonl")
    with pytest.raises(ae.InputError, match="`levels=`"):
        ae.mine(mixed_run, "other.jsonl", levels=["same effect"])


@pytest.mark.parametrize("to", TRAINERS)
def test_the_explorers_selection_is_mined_but_never_a_good_step(mixed_run, to):
    explorer = ae.explore(mixed_run)
    explorer._browser.controls["show"].value = "all"
    explorer.mine("chosen.jsonl", "dpo", to=to, levels=["different"])
    assert sorted(calls_of("chosen.jsonl"), key=str) == [[("Read", {"path": name})] for name in ("a.py", "c.py")]
    explorer.export("hard.jsonl.gz")
    assert len(calls_of("hard.jsonl.gz")) == 6
    with pytest.raises(ae.InputError, match="exists already"):
        explorer.export("hard.jsonl.gz")


def test_only_a_later_run_is_warned_of_the_leak(mixed_run, cli):
    assert cli("mine", "--output_dir", "out", "--output", "hard.jsonl", "--levels", "different").status == 0
    data = ae.Dataset("data.jsonl", system_prompt="Another prompt.")
    later = ae.evaluate(data, lambda messages, tools: "No.", "out", name="later")
    again = ae.evaluate(output_dir="out", name="first")
    leaks = Counter(
        run.name for run in (later, again) for text in run.summary["warnings"] if "2 of 6 steps were mined" in text
    )
    assert leaks == {"later": 1}
