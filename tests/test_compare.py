from pathlib import Path

import pandas as pd
import pytest
from helpers import DEMO, call, save, says, trajectory

import agenteval as ae
from agenteval.workflows.demo import demo

RIGHT, WRONG = [call("Read", path="a")], [call("Bash", command="ls")]


@pytest.fixture
def scored(tmp_path):
    """Makes a run that passes the first so many of each trajectory's four steps."""

    def run(name, passes, trajectories=range(20), folder="results"):
        rows = [trajectory(f"t{n}", *[RIGHT] * 4, repo="甲乙"[n % 2]) for n in trajectories]
        replies = [
            {"trajectory_id": f"t{n}", "step": step, "message": says(RIGHT if step < passes(n) else WRONG)}
            for n in trajectories
            for step in range(4)
        ]
        return ae.evaluate(
            save(tmp_path / "d.jsonl", rows), ae.Predictions(save(tmp_path / f"{name}.jsonl", replies)), folder
        )

    return run


def test_every_run_refreshes_the_comparison(scored):
    for name, passes in {"ckpt-900": 1, "ckpt-1000": 3, "ckpt-1100": 3}.items():
        scored(name, lambda n, passes=passes: passes - n % 2)
    table = pd.read_csv("results/model_analysis/model_comparison.csv").query("metric == 'tool_call_exact_match_rate'")
    assert list(table.columns[:9]) == "model_a model_b metric difference low high p_value p_adjusted verdict".split()
    assert table[["difference", "verdict", "won"]].to_numpy().tolist() == [
        [0.5, "b", 40],
        [0.5, "b", 40],
        [0, "unclear", 0],
    ]
    assert table.sentence.iloc[0].startswith("ckpt-1000 is better on exact match by 50.0 points (")
    choice = ae.recommend("results")
    assert (choice.best, choice.tied) == ("ckpt-1000", ["ckpt-1100"])


def test_different_test_sets_are_compared_on_what_they_share(scored, capsys):
    a, b = scored("a", lambda n: 4 * (n < 10)), scored("b", lambda n: 1, range(10, 30))
    row = ae.compare(a, b, metrics="tool_call_exact_match_rate").iloc[0]
    assert (row.shared, row.value_a, row.value_b) == (40, 0, 0.25) and "different test sets" in capsys.readouterr().err
    with pytest.raises(ae.InputError, match="share no step"):
        ae.compare(a, scored("c", lambda n: 1, range(50, 60)))


def test_runs_of_one_name_in_two_folders(scored):
    table = ae.compare(scored("a", lambda n: 1), scored("a", lambda n: 3, folder="other"))
    assert (table.model_a[0], table.model_b[0]) == ("results/a", "other/a")


def test_the_gate_fails_only_on_a_significant_regression(cli, scored):
    scored("base", lambda n: 3)
    scored("worse", lambda n: 1 + n % 2)
    scored("alike", lambda n: 3 - (n == 0))
    gate = ["run", "--output_dir=results", "--fail_if_worse_than=base"]
    worse, alike = cli(*gate, "--name=worse"), cli(*gate, "--name=alike")
    assert (worse.status, alike.status) == (3, 0) and "Regression: base is better" in worse.out
    assert cli(*gate, "--name=worse", "--primary_metric=tool_validity_rate").status == 0
    assert cli("compare", "results/worse", "--fail_if_worse_than=results/base").status == 3
    wrong = cli(*gate, "--recorded", "--data_path=d.jsonl", "--primary_metric=accuracy")
    assert wrong.status == 2 and not Path("results/d").exists()


def test_slices_by_tool_position_and_metadata(scored):
    a, b = scored("a", lambda n: 1), scored("b", lambda n: 1 + 2 * (n % 2))

    def values(by):
        return b.slices(by, "tool_call_exact_match_rate").set_index("slice").value.to_dict()

    assert values("tool") == {"Read": 0.5} and values("repo") == {"甲": 0.25, "乙": 0.75}
    assert values("position") == {"0": 1, "1-2": 0.5, "3-5": 0}
    table = ae.compare(a, b, metrics="tool_call_exact_match_rate", by="repo").set_index("slice")
    assert table.verdict.to_dict() == {"甲": "unclear", "乙": "b"}
    with pytest.raises(ae.InputError, match="repo"):
        b.slices("language")


def test_plots_are_written_for_any_names(cli, scored):
    for step in (100, 200, 300):
        scored(f"模型$_x^$-step-{step}", lambda n, step=step: step // 100)
    done = cli("compare", "--output_dir=results", "--plot", "--by=repo")
    assert done.status == 0 and len(list(Path("results/model_analysis").glob("*.png"))) == 7
    assert ae.plot("results").axes[0].lines[0].get_xydata().tolist() == [[100, 0.25], [200, 0.5], [300, 0.75]]


def test_a_run_can_be_given_as_its_own_folder():
    small, large = (f"results/{run.name}" for run in demo("results"))
    assert ae.load_run(large).name == "SmolLM2-1.7B" and set(ae.compare(small, large).model_b) == {"SmolLM2-1.7B"}
    assert len(ae.explore(large, baseline=small).selection) > 0


def test_the_curve_keeps_a_value_that_has_no_interval():
    run = ae.evaluate(DEMO, ae.Recorded(), checks={"constant": lambda step: 7})
    assert run.summary["intervals"]["checks.constant"] is None
    assert list(ae.plot(run, metric="constant").axes[0].lines[0].get_ydata()) == [7]
