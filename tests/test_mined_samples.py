"""Training data from a run with several samples a step: mine with the kinds rl and best."""

import json
from pathlib import Path

import pytest
from helpers import DEMO, call, in_vllms_python, lines, says, tool, trajectory

import agenteval as ae
from agenteval.evaluator.reward import SwiftReward, compute_score

CUT_OFF, BROKEN, OTHER = "I wi", [call("Read", '{"path": ')], [call("Bash", command="make")]


def read(path):
    return [call("Read", path=path)]


def sampled(row, samples, **settings):
    """A run of one trajectory, with a list of samples for each step."""
    replies = [
        {"trajectory_id": row["id"], "step": step, "trial": trial, "message": says(reply)}
        | {"finish_reason": "length" if reply == CUT_OFF else "stop"}
        for step, own in enumerate(samples)
        for trial, reply in enumerate(own)
    ]
    return ae.evaluate([row], ae.Predictions(replies), "out", name="sampled", trials=len(samples[0]), **settings)


@pytest.fixture
def run():
    row = trajectory("t", *(read(f"{name}.py") for name in "abcde"))
    row["messages"][-1]["content"] = "<tool_use_error>File does not exist"
    samples = [
        [OTHER, BROKEN, [call("Bash", command="cat a.py")]],
        [read("b.py")] * 3,
        [BROKEN] * 3,
        [CUT_OFF, read("other.py"), OTHER],
        [read("e.py"), OTHER, OTHER],  # The reference failed here.
    ]
    return sampled(row, samples)


@pytest.fixture
def demo_run():
    """The demo's two models as two samples of one."""
    files = (DEMO.with_name(f"SmolLM2-{size}.jsonl") for size in ("360M", "1.7B"))
    replies = [row | {"trial": trial} for trial, path in enumerate(files) for row in lines(path)]
    return ae.evaluate(DEMO, ae.Predictions(replies), "out", name="demo", trials=2)


def places(mined):
    return list(zip(mined.step, mined.trial, strict=True))


def test_each_kind_writes_a_step_once(run, capsys):
    assert places(ae.mine(run, "sft.jsonl")) == [(0, 1), (2, 0)]
    assert places(ae.mine(run, "dpo.jsonl", "dpo", levels=["different"])) == [(0, 1), (2, 0), (3, 2)]
    assert list(ae.mine(run, "rl.jsonl", "rl").step) == [0, 3]
    assert "have the same score: 2" in capsys.readouterr().err
    assert places(ae.mine(run, "best.jsonl", "best")) == [(0, 2), (1, 0)]
    assert [len(lines(f"{kind}.jsonl")) for kind in ("sft", "dpo", "rl", "best")] == [2, 3, 2, 2]
    assert '"arguments": {"path": }' in lines("dpo.jsonl")[0]["rejected"][0]["content"]


@pytest.mark.parametrize("to", ["trl", "llamafactory", "ms-swift"])
def test_best_teaches_the_models_own_sample(run, to):
    ae.mine(run, "best.jsonl", "best", to=to, min_score=0.01)
    rows = ae.load_trajectories("best.jsonl", keep_copies=True)
    learnt = [one.arguments for row in rows for n in row.chosen() for one in row.messages[row.positions()[n]].calls]
    assert learnt == [{"command": "cat a.py"}, {"path": "b.py"}, {"path": "other.py"}]


def test_best_takes_no_mistake_and_no_cut_off_reply_whatever_its_score():
    ruinous = [call("Bash", command="git commit --no-verify -m x")]
    run = sampled(trajectory("t", ruinous, CUT_OFF), [[ruinous] * 2, [CUT_OFF] * 2])
    with pytest.raises(ae.InputError, match="nothing to write"):
        ae.mine(run, "best.jsonl", "best", min_score=0.01)


@pytest.mark.parametrize("limit", [None, 2000])
def test_the_reward_on_mined_rows_is_the_runs_score(demo_run, limit):
    mined = ae.mine(demo_run, "rl.jsonl", "rl", max_tokens=limit)
    assert len(mined) > 20
    scores = demo_run.steps.set_index(["trajectory_id", "step", "trial"]).action_score
    for row, name, step in zip(lines("rl.jsonl"), mined.trajectory_id, mined.step, strict=True):
        own = [demo_run.step(name, step, trial=trial) for trial in (0, 1)]
        replies = [[says({"content": one.reply.content, "tool_calls": one.reply.tool_calls})] for one in own]
        columns = {key: [value] * 2 for key, value in row.items()}
        rewards = ae.reward(columns.pop("prompt"), replies, **columns, is_truncated=[one.truncated for one in own])
        assert rewards == [scores[name, step, trial] for trial in (0, 1)] and rewards[0] != rewards[1]
        assert row["prompt"][-1]["role"] != "assistant"


def test_the_rows_for_verl_and_swift_fit_their_adapters(run, cli):
    for to in ("verl", "ms-swift"):
        assert cli("mine", "--output_dir", "out", "--output", f"{to}.jsonl", "--kind", "rl", "--to", to).status == 0
    right = '<tool_call>{"name": "Read", "arguments": {"path": "d.py"}}</tool_call>'
    verl, swift = lines("verl.jsonl"), lines("ms-swift.jsonl")
    assert [compute_score(row["data_source"], right, row["reward_model"]["ground_truth"]) for row in verl] == [0.1, 1]
    assert SwiftReward()([right] * 2, **{key: [row[key] for row in swift] for key in swift[0]}) == [0.1, 1]
    assert swift[1]["messages"][-1]["content"].endswith("t 3") and verl[1]["prompt"][-1]["content"] == "t 3"
    assert "d.py" not in json.dumps([swift[1]["messages"], verl[1]["prompt"]])
    assert verl[0]["prompt"][0]["tool_definitions"] == json.loads(swift[0]["tools"])


def test_the_prompt_names_a_tool_as_the_reward_does():
    step = [call("files.read", path="a.py")]
    run = sampled(trajectory("t", step, step, tools=[tool("files.read", ["path"])]), [[step, "No."]] * 2)
    ae.mine(run, "rl.jsonl", "rl")
    prompt = lines("rl.jsonl")[1]["prompt"]
    names = [one["function"]["name"] for one in (*prompt[0]["tool_definitions"], *prompt[1]["tool_calls"])]
    assert names == ["files.read"] * 2


@pytest.mark.parametrize("kind", ["rl", "best"])
def test_they_are_redacted_and_remembered(kind):
    secret = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    step = [call("Bash", command=f"login {secret}")]
    row = trajectory("t", step, step)
    run = sampled(row, [[step, OTHER]] * 2, keep_secrets=True)
    assert secret in str(run.step("t", 0).reply.tool_calls)
    ae.mine(run, "rows.jsonl", kind)
    assert "login" in (text := Path("rows.jsonl").read_text()) and secret not in text
    later = ae.evaluate([row], lambda messages, tools: "No.", "out", name="later")
    assert [one.count for one in later.notices if one.code == "contamination"] == [2]


def test_bad_settings_are_refused(run):
    single = ae.evaluate([trajectory("s", "Yes.")], lambda messages, tools: "No.", "other")
    for source, path, kind, settings, said in [
        (single, "a.jsonl", "rl", {}, "several samples per step"),
        (run, "a.jsonl", "rl", {"to": "llamafactory"}, "trl, verl, ms-swift"),
        (run, "a.jsonl", "best", {"to": "verl"}, "trl, llamafactory, ms-swift"),
        (run, "a.jsonl.gz", "rl", {"to": "verl"}, "verl cannot read"),
        (run, "a.jsonl", "rl", {"levels": ["different"]}, "`levels=`"),
        (run, "a.jsonl", "sft", {"min_score": 0.5}, "`min_score=`"),
        (run, "a.jsonl", "best", {"min_score": 80}, "`min_score=`"),
    ]:
        with pytest.raises(ae.InputError, match=said):
            ae.mine(source, path, kind, **settings)
    assert not list(Path().glob("a.*"))


def test_trls_grpo_trainer_shows_the_model_its_tools(demo_run):
    ae.mine(demo_run, "rl.jsonl", "rl")
    rows = in_vllms_python("loaders.py", {"trainer": "trl", "files": {"rl": "rl.jsonl"}, "template": "qwen3"})["rl"]
    assert len(rows) > 20 and all("<tools>" in row["all"] and row["all"] == row["served"] for row in rows)
