"""Training data out: convert --to, and mine."""

import gzip
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import DEMO, call, in_vllms_python, lines, save, says, shared, trajectory

import agenteval as ae
from agenteval.export import trainers
from agenteval.export.examples import examples
from agenteval.formats.messages import read_call
from agenteval.inference.replay import prompts
from agenteval.inference.trimming import Trimmer
from agenteval.notices import Note, Notes
from agenteval.records import Step

TRAINERS = ["trl", "llamafactory", "ms-swift"]
# The other two pin packages that vLLM cannot share. Give a folder with an environment named after each to test them.
ENVIRONMENTS = os.environ.get("AGENTEVAL_TEST_TRAINERS")


def calls_of(source):
    steps = (t.messages[t.positions()[n]] for t in ae.load_trajectories(source, keep_copies=True) for n in t.chosen())
    return [[(one.name, one.arguments) for one in map(read_call, step.tool_calls)] for step in steps]


def not_learnt(said):
    return sum(
        int(count.replace(",", "")) for count in re.findall(r"Steps excluded from the loss.*: (\d[\d,]*)\.", said)
    )


def loaded_by(to, template, *kinds):
    files = {kind: str(Path(f"{kind}.jsonl").absolute()) for kind in kinds}
    given = {"trainer": to, "files": files, "template": template}
    return in_vllms_python("loaders.py", given, ENVIRONMENTS and Path(ENVIRONMENTS, to, "bin/python"))


def session(*turns):
    """A trajectory of user messages, and of steps as (tool, arguments, result, further fields)."""
    messages = []
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            messages.append({"role": "user", "content": turn})
            continue
        name, arguments, result, *more = turn
        made = call(name, **arguments) | {"id": f"c{number}"}
        messages.append(says([made]) | dict(*more))
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    return {"id": "t", "messages": messages}


def reading(path, result="x = 1", **more):
    return "Read", {"file_path": path}, result, more


def read_paths(source):
    return [arguments["file_path"] for step in calls_of(source) for _, arguments in step]


EVERY_FAULT = session(
    "Fix it. " * 1500,
    reading("good0.py"),
    reading("good1.py"),
    reading("failed.py", "<tool_use_error>File does not exist."),
    reading("good2.py"),
    reading("rejected.py", "The user doesn't want to proceed with this tool use. The tool use was rejected."),
    reading("good3.py"),
    "Go on.",
    reading("good4.py"),
    ("Bash", {"command": "git commit --no-verify -m x"}, "Committed."),
    reading("masked.py", loss=False),
    reading("good5.py"),
)
GOOD = [f"good{number}.py" for number in range(6)]


def written_calls(text):
    found = re.findall(r'<tool_call>\n(\{"name": "[^\n]*)\n</tool_call>', text)
    return [(one["name"], one["arguments"]) for one in map(json.loads, found)]


@pytest.fixture
def strong_run():
    return ae.evaluate(shared("data/opus-testset.jsonl"), ae.Predictions(shared("data/strong-predictions.jsonl")))


@pytest.mark.parametrize("to", TRAINERS if ENVIRONMENTS else ["trl"])
def test_the_trainers_own_loader_keeps_every_good_step_and_encodes_arguments_once(cli, to, strong_run):
    logs = shared("data/claude-code")
    done = cli("convert", logs, "--output", "whole.jsonl", "--to", to, "--max_tokens", 16000, "--sample", 3)
    settings = {"to": to, "max_tokens": 8000, "levels": ["different"]}
    mined = {kind: ae.mine(strong_run, f"{kind}.jsonl", kind, **settings) for kind in ("sft", "dpo")}
    got, steps = loaded_by(to, "qwen2_5", "whole", "sft", "dpo"), calls_of("whole.jsonl")
    assert f"with {len(steps)} steps" in done.out and len(steps) > 20
    learnt = [one for row in got["whole"] for one in written_calls(row["learnt"])]
    assert learnt == [one for step in steps for one in step]
    for kind, rows in mined.items():
        assert len(got[kind]) == len(rows) >= 3
        for row, (_, step) in zip(got[kind], rows.iterrows(), strict=True):
            sample = strong_run.step(step.trajectory_id, step.step)
            sides = {"learnt": sample.reference} | ({"rejected": sample.reply} if kind == "dpo" else {})
            for side, message in sides.items():
                assert written_calls(row[side]) == [(c.name, c.arguments) for c in map(read_call, message.tool_calls)]


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3"])
def test_under_trls_collator_the_tokens_with_a_loss_are_exactly_the_good_steps(cli, template):
    cli("convert", save(Path("a.jsonl"), [EVERY_FAULT]), "--output", "whole.jsonl", "--to", "trl")
    learnt = "".join(row["learnt"] for row in loaded_by("trl", template, "whole")["whole"])
    step = '<tool_call>\n{"name": "Read", "arguments": {"file_path": "PATH"}}\n</tool_call><|im_end|>\n'
    assert learnt.replace("<think>\n\n</think>\n\n", "") == "".join(step.replace("PATH", path) for path in GOOD)


@pytest.mark.parametrize("to", TRAINERS)
@pytest.mark.parametrize("limit", [None, 6000])
def test_each_step_is_learnt_once_or_counted_and_no_row_is_too_long(cli, to, limit):
    source = shared("data/opus-testset.jsonl")
    done = cli("convert", source, "--output", "train.jsonl", "--to", to, *(["--max_tokens", limit] if limit else []))
    rows, steps = lines("train.jsonl"), sum(len(one.positions()) for one in ae.load_trajectories(source))
    turns = [turn for row in rows for turn in row.get("conversations", ())]
    assert all((turn["from"] in ("human", "observation")) == (n % 2 == 0) for n, turn in enumerate(turns))
    assert f"with {steps - not_learnt(done.out)} steps" in done.out
    assert len(calls_of("train.jsonl")) == steps - not_learnt(done.out) > 200
    if limit:
        assert max(len(json.dumps(row, ensure_ascii=False).encode()) for row in rows) < limit * 3 * 1.15


@pytest.mark.parametrize("to", TRAINERS)
def test_no_trainer_learns_a_step_that_went_wrong_or_is_only_history(cli, to):
    said = cli("convert", save(Path("a.jsonl"), [EVERY_FAULT]), "--output", "train.jsonl", "--to", to).out
    assert read_paths("train.jsonl") == GOOD and not_learnt(said) == 4
    assert all(f"{reason}: 1." in said for reason in ("failed", "rejected a call", "evades_check", "or a copy)"))
    assert "failed.py" in json.dumps(lines("train.jsonl")[-1])


@pytest.mark.parametrize(
    ("to", "needed"),
    [
        ("trl", {"max_length": None, "completion_only_loss": True, "assistant_only_loss": True}),
        ("llamafactory", {"mask_history": True, "dataset": "train"}),
        ("ms-swift", {"loss_scale": "default", "dataset": ["train.jsonl"]}),
    ],
)
def test_the_trainers_settings_are_written_beside_the_rows(cli, to, needed):
    done = cli("convert", save(Path("a.jsonl"), [EVERY_FAULT]), "--output", "train.jsonl", "--to", to)
    found = re.findall(r"^(\w+): (.*?)  # ", Path("train.jsonl.yaml").read_text(), re.MULTILINE)
    settings = {name: json.loads(value) for name, value in found}
    assert "train.jsonl.yaml" in done.out and {name: settings[name] for name in needed} == needed
    if to != "trl":
        longest = max(map(len, Path("train.jsonl").read_bytes().splitlines()))
        assert settings["cutoff_len" if to == "llamafactory" else "max_length"] > longest > 2048


def test_llamafactory_gets_no_literal_media_tag(cli):
    row = session("Fix it.", reading("<video>.py"), reading("page.html", "<video></video>"), reading("a.py"))
    done = cli("convert", save(Path("a.jsonl"), [row]), "--output", "train.jsonl", "--to", "llamafactory")
    assert read_paths("train.jsonl") == ["<video>.py", "page.html"] and not_learnt(done.out) == 1
    assert "<video>" not in Path("train.jsonl").read_text()


def long_session(steps, *last):
    source = "# Top\n" * 100 + "limit = compute(1)\nimport hidden_name.py\n" + "# End\n" * 100
    filler = [reading(f"f{number}.py", f"line of {number}\n" * 60) for number in range(steps)]
    [loaded] = ae.load_trajectories([session("Fix it.", reading("a.py", source), *filler, *last)])
    return loaded


@pytest.mark.parametrize(
    "last",
    [
        ("Edit", {"file_path": "a.py", "old_string": "limit = compute(1)", "new_string": "limit = 2"}, "Updated."),
        ("Write", {"file_path": "a.py", "content": "limit = compute(1)\n"}, "Written."),
        reading("hidden_name.py"),
    ],
)
def test_a_step_whose_evidence_was_cut_is_not_learnt(last):
    for limit, cut in ((None, 0), (3000, 1)):
        notes = Notes()
        rows = list(examples(long_session(20, last), limit, True, notes))
        assert notes[Note("export_evidence_cut")] == cut
        assert sum(bool(one.get("loss")) for row in rows for one in row.messages) == 22 - cut


def test_a_learnt_step_is_shown_what_a_replay_would_show():
    source = long_session(60)
    for position in source.positions()[::7]:
        source.messages[position].reasoning = "Think."
    steps = [Step(source, number, position, "") for number, position in enumerate(source.positions())]
    rows = list(examples(source, 4000, True, Notes()))
    shown = [row.messages[:place] for row in rows for place, one in enumerate(row.messages) if one.get("loss")]
    assert sum("reasoning" in row.messages[-1] for row in rows) == 9 and len(rows) < len(steps)
    for history, (_, prompt) in zip(shown, prompts(steps, Notes()), strict=True):
        trimmed = Trimmer().fit(prompt, 12000 - (12000 - len(prompt.tools or b"") - len(prompt.messages[0])) // 8)
        replayed = [[json.loads(bytes(one)) for one in form.messages] for form in (prompt, trimmed)]
        assert [{key: one[key] for key in one if key != "loss"} for one in history] in replayed


def test_the_work_of_cutting_grows_linearly():
    def calls_made(source):
        made = Counter()
        sys.setprofile(lambda frame, event, argument: made.update([event]))
        try:
            list(examples(source, 2000, True, Notes()))
        finally:
            sys.setprofile(None)
        return made.total()

    assert calls_made(long_session(600)) < 14 * calls_made(long_session(60))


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
    assert "own call went wrong: 1" in (said := capsys.readouterr().err) and "truncated: 1" in said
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
