import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import save, trajectory, verdict

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer


def by_number(request):
    return verdict(int(re.findall(r"t(\d+) 0", request["messages"][1]["content"])[-1]) % 5 + 1)


@pytest.fixture
def judged(tmp_path):
    data = save(tmp_path / "d.jsonl", [trajectory(f"t{n}", "Done.") for n in range(80)])
    with ScriptedServer(by_number) as server:

        def run(name="a", **settings):
            judge = ae.Judge(ae.Endpoint("j", server.url), **settings)
            return ae.evaluate(data, ae.Recorded(), name=name, eval_type="llm_msg", judge=judge)

        yield run


def labels(count, shift=0):
    scores = [max(n % 5 + 1 - shift, 1) for n in range(count)]
    return [
        {"trajectory_id": f"t{n}", "step": 0, "intent_alignment": s, "action_validity": s} for n, s in enumerate(scores)
    ]


def test_the_status_shows_everywhere_and_lapses_with_the_prompt(judged):
    run, other = judged(), judged("b")
    assert "uncalibrated" in repr(run) and "uncalibrated" in ae.compare(run, other).iloc[-1].sentence
    assert ae.recommend(run, other, metric="action_validity").best is None
    assert ae.calibrate(run, labels(49)).table.reason.iloc[0] == "fewer than 50 labels"
    assert ae.calibrate(other, labels(49)).table.labels.iloc[0] == 49
    assert ae.calibrate(run, labels(50)).status == "calibrated"
    assert "uncalibrated" not in repr(run) + repr(ae.load_run("results", "b"))
    assert set(pd.read_csv("results/model_analysis/summary.csv")["llm_msg.status"]) == {"calibrated"}
    assert ae.recommend("results", metric="action_validity").best == "a"
    changed = judged(language="zh")
    assert changed.summary["llm_msg"]["calibration"]["status"] == "uncalibrated"
    assert ae.calibrate(changed).status == "calibrated"


def test_bias_confusion_and_disagreements(judged):
    result = ae.calibrate(judged(), labels(60, shift=1))
    row = result.table.loc["action_validity"]
    assert (row.bias, row.judge, row.corrected) == pytest.approx((0.8, 3, 2.2))
    assert result.confusion["action_validity"].loc[4, 5] == 12
    assert len(result.disagreements) == 96 and result.disagreements.reason[0] == "Scripted."


@pytest.mark.parametrize(
    "text",
    [
        "trajectory_id,step,action_validity\nt1,0,2\nt2,0,4\n",
        "\ufeff标注,,\r\n\r\nTrajectory ID;Step;Action Validity\r\n t1 ;0;2,0\r\n;;\r\nt2;0.0;4\r\nt3;0;\r\n",
        "step\tnote\taction_validity\ttrajectory_id\n0\ta, b\t2\tt1\n0\t\t4\tt2",
    ],
)
def test_a_sheet_as_people_save_it(cli, judged, text):
    judged()
    Path("labels.csv").write_text(text)
    done = cli("calibrate", "--output_dir=results", "--labels=labels.csv")
    assert done.status == 0 and "2 labels, 50.0% in agreement" in done.out


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("t2,0,6", "line 3: '6' is not a score"),
        ("t2,1,3", "no reply at 't2'"),
        ("t1,0,3", "another action"),
        ("t2,0,3,4", "more cells"),
    ],
)
def test_a_bad_sheet_is_named_and_nothing_is_stored(cli, judged, row, cause):
    judged()
    Path("labels.csv").write_text(f"trajectory_id,step,action_validity\nt1,0,2\n{row}\n")
    done = cli("calibrate", "--output_dir=results", "--labels=labels.csv")
    assert done.status == 2 and cause in done.err and not Path("results/a/labels.jsonl").exists()


def test_a_misspelt_label_column_is_named(judged, capsys):
    ae.calibrate(judged(), [row | {"intent_alignmnet": row.pop("intent_alignment")} for row in labels(3)])
    assert "intent_alignmnet is not read as labels. Did you mean intent_alignment?" in capsys.readouterr().err
