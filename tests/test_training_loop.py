"""The callback, with a stand-in for the Trainer and for vLLM; and the real trackers, offline."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import checkpoint, save, until

import agenteval as ae
from agenteval.serving import probe


def saves(callback, step, main=True, **files):
    folder = checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode())
    state = {"global_step": step, "log_history": [{"step": 0, "eval_loss": 9.0}, {"step": step, "eval_loss": 1 / step}]}
    for name, text in {"trainer_state.json": json.dumps(state), **files}.items():
        (folder / name).write_text(text)
    arguments = SimpleNamespace(output_dir="sft"), SimpleNamespace(global_step=step, is_world_process_zero=main), None
    assert callback.on_step_end(*arguments, model=None) is callback.on_save(*arguments, model=None) is None
    return arguments


def test_checkpoints_are_evaluated_though_deleted_and_a_failure_ends_nothing(fake_vllm, five_steps, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    callback = ae.TrainerCallback(five_steps, "out", gpus=[6, 7])
    for step, files in {10: {"slow": "0.3"}, 20: {"crash": ""}, 30: {}}.items():
        arguments = saves(callback, step, **files)
        shutil.rmtree(f"sft/checkpoint-{step}")
    assert not callback.runs
    callback.on_train_end(*arguments)
    assert [(run.name, run.summary["origin"]["eval_loss"]) for run in callback.runs] == [
        ("checkpoint-10", 0.1),
        ("checkpoint-30", 1 / 30),
    ]
    assert list(callback.failures) == ["checkpoint-20"] and not list(Path("sft").iterdir())
    environment = fake_vllm.starts()[0]["env"]
    assert environment["CUDA_VISIBLE_DEVICES"] == "6,7" and "RANK" not in environment
    assert "evaluation loss" in ae.plot("out").axes[1].get_ylabel()


def test_missing_data_and_other_ranks(fake_vllm, five_steps):
    callback = ae.TrainerCallback("later.jsonl", "out")
    saves(callback, 1, main=False), saves(callback, 2)
    until(lambda: callback.failures)
    shutil.copy(five_steps, "later.jsonl")
    callback.on_train_end(*saves(callback, 3))
    assert list(callback.failures) == ["checkpoint-2"] and [run.name for run in callback.runs] == ["checkpoint-3"]


def test_it_does_not_take_the_trainings_gpus_unasked(five_steps, monkeypatch):
    monkeypatch.setattr(probe, "_gpus", lambda: 8)
    with pytest.raises(ae.InputError, match="`gpus="):
        ae.TrainerCallback(five_steps)


def in_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator("out/model_analysis/tensorboard/sft-checkpoint").Reload()
    assert "agenteval/action_score_low" in events.Tags()["scalars"]
    return [(one.step, one.value) for one in events.Scalars("agenteval/tool_call_exact_match_rate")]


def in_mlflow():
    from mlflow import MlflowClient

    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("agenteval").experiment_id])
    assert "agenteval/action_score_low" in run.data.metrics
    history = client.get_metric_history(run.info.run_id, "agenteval/tool_call_exact_match_rate")
    return sorted((one.step, one.value) for one in history)


def in_wandb():
    from wandb.proto.wandb_internal_pb2 import Record

    found, files = [], list(Path("wandb").glob("offline-*/*.wandb"))
    for data in map(Path.read_bytes, files):
        start = 7  # A LevelDB log: after its header, each record has a checksum, a length and a kind.
        while start < len(data):
            end = start + 7 + int.from_bytes(data[start + 4 : start + 6], "little")
            items, start = Record.FromString(data[start + 7 : end]).history.item, end
            if row := {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}:
                assert "agenteval/action_score_low" in row
                found.append((row["train/global_step"], row["agenteval/tool_call_exact_match_rate"]))
    assert len({path.name for path in files}) == 1
    return sorted(found)


@pytest.mark.parametrize(
    ("tracker", "read"), [("tensorboard", in_tensorboard), ("mlflow", in_mlflow), ("wandb", in_wandb)]
)
def test_a_late_checkpoint_is_logged_at_its_own_step(cli, fake_vllm, five_steps, monkeypatch, tmp_path, tracker, read):
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (quiet | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}).items():
        monkeypatch.setenv(name, value)
    for step, reply in {200: "a", 100: "c"}.items():
        (checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode()) / "reply").write_text(reply)
        flags = ["--model_dir", "sft", "--checkpoints", step, "--name", "sft", "--report_to", tracker]
        done = cli("run", "--data_path", five_steps, "--output_dir", "out", *flags)
        assert done.status == 0 and "not logged" not in done.err
    assert read() == [(100, pytest.approx(0.2)), (200, pytest.approx(0.4))]


def test_a_folder_with_replays_and_task_runs_says_which_score_predicts(fake_vllm):
    suite = save(Path("suite.jsonl"), [{"prompt": f"Q{n}", "must_match": f"x{{{n}}}"} for n in range(1, 5)])
    for step in range(1, 5):
        state = {"global_step": step, "log_history": [{"step": step, "eval_loss": float(step)}]}
        (checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode()) / "answer").write_text("x" * step)
        Path(f"sft/checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
    ae.sweep(suite, "sft", "out", tasks=True)
    ae.sweep([{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "y"}]}], "sft", "out")
    table = pd.read_csv("out/model_analysis/predictors.csv", index_col="score")
    assert table.loc["eval_loss", ["correlation", "completion_lost"]].tolist() == [-1, 0.75]
    assert pd.isna(table.correlation["action_score"]) and table.completion_lost["action_score"] == 0.375
