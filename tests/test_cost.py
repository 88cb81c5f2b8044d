"""The length of the replies, as metrics."""

import json

import pytest
from helpers import call, says, trajectory

import agenteval as ae
from agenteval.cli.main import main
from agenteval.evaluator.registry import REGISTRY
from agenteval.inference.scripted import Response, ScriptedServer

STEP = [call("Read", path="a.py")]
ROWS = [trajectory(f"t{n}", STEP, STEP) for n in range(12)]


def evaluated(folder, name, tokens, step=STEP, **more):
    """A run whose replies have about so many tokens."""
    replies = [
        {"trajectory_id": row["id"], "step": number, "message": says(step), **more}
        | ({"usage": {"completion_tokens": tokens + n % 3 - 1}} if tokens else {})
        for n, row in enumerate(ROWS)
        for number in (0, 1)
    ]
    return ae.evaluate(ROWS, ae.Predictions(replies), folder, name=name)


def test_as_good_and_twice_as_long_is_seen(tmp_path, capsys):
    runs = [evaluated(tmp_path, name, tokens) for name, tokens in (("a", 100), ("b", 200), ("c", 104))]
    assert main(["compare", "--output_dir", str(tmp_path), "--plot", "--fail_if_worse_than", "a"]) == 0
    said = "b writes 2.0 times as much as a: 200 completion tokens per step against 100."
    report = (tmp_path / "model_analysis/report.html").read_text()
    assert said in capsys.readouterr().out and said in report and 'alt="cost"' in report
    choice = ae.recommend(runs)
    assert (choice.metric, len(choice.tied), choice.vetoes, choice.excluded) == ("action_score", 2, [], {})
    row = ae.compare(runs[:2]).set_index("metric").loc["cost.completion_tokens"]
    assert (row["verdict"], row["difference"]) == ("a", 100)
    assert list(ae.plot(runs, "cost").axes[0].lines[0].get_ydata()) == [100, 200, 104]
    assert "times as much" not in ae.recommend([runs[0], runs[2]]).text
    assert ae.recommend(runs, metric="completion_tokens").best == "a"


def test_a_short_run_that_is_worse_is_no_rival(tmp_path):
    runs = evaluated(tmp_path, "good", 200), evaluated(tmp_path, "lazy", 5, "No.")
    assert ae.recommend(runs).best == "good" and "times as much" not in ae.recommend(runs).text


def test_unknown_usage_is_null(tmp_path):
    runs = evaluated(tmp_path, "a", None), evaluated(tmp_path, "b", 100)
    assert runs[0].summary["cost"] == {"completion_tokens": None, "reasoning_share": 0, "cut_off_rate": 0}
    assert "cost.completion_tokens" not in set(ae.compare(runs)["metric"])
    assert "times as much" not in ae.recommend(runs).text
    with pytest.raises(ae.InputError, match="nothing to show"):
        ae.plot(runs[0], "cost")


def test_reasoning_and_cut_off_replies(tmp_path):
    cut = evaluated(tmp_path, "cut", 50, "<think>abc</think>d", finish_reason="length")
    assert cut.summary["cost"] == {"completion_tokens": 50, "reasoning_share": 0.75, "cut_off_rate": 1}
    assert [one.count for one in cut.notices if one.code == "replies_cut_off"] == [24]
    assert (cut.summary["steps"]["truncated"], cut.summary["usage"]["completion_tokens"]) == (24, 1200)
    usage = {"completion_tokens": 80, "completion_tokens_details": {"reasoning_tokens": 40}}
    assert evaluated(tmp_path, "hidden", None, usage=usage)["reasoning_share"] == 0.5


def test_samples_that_are_counted_together_share_the_tokens(tmp_path):
    usage = {"prompt_tokens": 9, "completion_tokens": 120, "completion_tokens_details": {"reasoning_tokens": 90}}
    answer = {"choices": [{"message": says(STEP), "finish_reason": "stop"}] * 3, "usage": usage}
    with ScriptedServer(lambda request: Response(200, answer)) as server:
        run = ae.evaluate(ROWS[:2], ae.Endpoint("m", server.url, temperature=1), tmp_path, trials=3)
    assert run.summary["cost"] == {"completion_tokens": 40, "reasoning_share": 0.75, "cut_off_rate": 0}


def test_a_run_from_before_the_scorer_gets_it(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delitem(REGISTRY, "cost")
        evaluated(tmp_path, "old", 100)
    assert "cost" not in json.loads((tmp_path / "old/summary.json").read_text())
    assert ae.load_run(tmp_path, "old")["completion_tokens"] == 100
