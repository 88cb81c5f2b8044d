from pathlib import Path

import pandas as pd
import pytest
from helpers import DEMO, call, save, says, trajectory

import agenteval as ae
from agenteval.workflows.demo import example_runs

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
    assert done.status == 0 and len(list(Path("results/model_analysis").glob("*.png"))) == 8
    assert ae.plot("results").axes[0].lines[0].get_xydata().tolist() == [[100, 0.25], [200, 0.5], [300, 0.75]]


def test_a_run_can_be_given_as_its_own_folder():
    small, large = (f"results/{run.name}" for run in example_runs("results"))
    assert ae.load_run(large).name == "SmolLM2-1.7B" and set(ae.compare(small, large).model_b) == {"SmolLM2-1.7B"}
    assert len(ae.explore(large, baseline=small).selection) > 0


def test_the_curve_keeps_a_value_that_has_no_interval():
    run = ae.evaluate(DEMO, ae.Recorded(), checks={"constant": lambda step: 7})
    assert run.summary["intervals"]["checks.constant"] is None
    assert list(ae.plot(run, metric="constant").axes[0].lines[0].get_ydata()) == [7]


def test_the_gate_does_not_pass_what_it_could_not_test(cli, scored):
    scored("base", lambda n: 3)
    before, gate = Path("results/infer_out/base.jsonl").read_bytes(), ["run", "--fail_if_worse_than=base"]
    gate.append(f"--output_dir={Path('results').absolute()}")
    assert cli(*gate).status == 2
    itself = cli(*gate, "--name=base", "--recorded", "--data_path=d.jsonl", "--overwrite")
    assert itself.status == 2 and Path("results/infer_out/base.jsonl").read_bytes() == before
    scored("few", lambda n: 0, range(3))
    few = cli(*gate, "--name=few")
    assert few.status == 2 and "12 of the baseline's 80" in few.err and "No significant" not in few.out
    scored("bad", lambda n: 0, range(9))
    assert cli(*gate, "--name=bad").status == 3


def test_an_exact_tie_and_an_incomplete_run_are_named(scored):
    a, b, short = scored("a", lambda n: 4), scored("b", lambda n: 4), scored("short", lambda n: 0, range(2))
    assert ae.recommend(a, b).text == "a, b score the same on action score."
    assert "that all the runs share from 80 to 8" in ae.recommend(a, b, short).warnings[0]
    row = ae.compare(short, a, metrics="tool_call_exact_match_rate").iloc[0]
    assert (row.low, row.difference, row.high) == (-1, 1, 1)


def test_checks_that_differ_or_cover_a_part_are_named(scored):
    for name, check in {"a": lambda step: True, "b": lambda step: False}.items():
        scored(name, lambda n: 4)
        ae.evaluate(name=name, checks={"mine": check})
    assert "Not compared: mine. The runs differ in the code of mine" in ae.recommend("results").warnings[0]
    scored("new", lambda n: 3)
    again = ae.evaluate("d.jsonl", ae.Predictions("new.jsonl"), name="a", overwrite=True)
    assert "mine was run on only 60 of 80 replies" in str(again.summary["warnings"])


def test_a_command_keeps_the_grades_of_own_equivalence_rules(cli, tmp_path):
    def lower(arguments):
        return {key: value.lower() for key, value in arguments.items()}

    replies = save(tmp_path / "p.jsonl", [{"trajectory_id": "t", "step": 0, "message": says([call("Read", path="A")])}])
    ae.evaluate([trajectory("t", RIGHT)], ae.Predictions(replies), equivalence=ae.Equivalence(add={"Read": [lower]}))
    assert cli("run", "--output_dir=results").status == 0
    assert ae.load_run("results").steps.equivalent_match[0]
    assert not ae.evaluate(equivalence=ae.Equivalence()).steps.equivalent_match[0]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--name=a --limit=2 --overwrite", 0, "no effect: --limit, --overwrite"),
        ("--name=a --predictions=a.jsonl --data_path=d.jsonl --system_prompt=Hi", 0, "80 of its 80 steps"),
        ("--recorded --data_path=d.jsonl --by=repos", 2, "group, position, reference_model, repo, skill, tool"),
        ("--recorded --data_path=d.jsonl --primary_metric=accuracy", 2, "names no metric"),
        ("--recorded --datapath=d.jsonl", 2, "Did you mean --data_path?"),
        ("--name=a --eval_type=llm_msg --judge_url=http://127.0.0.1:9/v1", 1, "--model=YOUR_JUDGE"),
    ],
)
def test_slips_on_the_command_line_are_named(cli, scored, words, status, said):
    scored("a", lambda n: 2)
    done = cli("run", "--output_dir=results", *words.split())
    assert (done.status, said in done.err, Path("results/d").exists()) == (status, True, False)


def test_compare_takes_an_output_folder_as_its_one_word(cli, scored):
    scored("a", lambda n: 1), scored("b", lambda n: 4)
    assert "b is the best" in cli("compare", "results").out and "in nope" in cli("compare", "--output_dir=nope").err
